#pragma once

#include <graphdsl/optim/step.hpp>

namespace graphdsl {

template <class X>
concept Optimizer =
    requires(const X& optimizer, detail::OptimizerStep& step) { optimizer.rule(step); };

namespace detail {

/// How many optimizers have updated each variable so far.
constexpr Vec<int> count_optimizers(const ir::Program& program) {
  Vec<int> counts(program.variables.size(), 0);
  bool any_has_state = false;
  for (const ir::Variable& variable : program.variables)
    any_has_state |=
        variable.role == ir::Role::internal && program.text(variable.name).starts_with("optimizer");
  if (!any_has_state) return counts;
  const ir::Node* nodes = program.nodes.data();
  for (ir::NodeId id = 1, end = program.nodes.size(); id < end; ++id)
    if (nodes[id].op == ir::Op::assign && nodes[id].phase == ir::Phase::update)
      ++counts[program.index(id)];
  return counts;
}

/// Weights with equal keys share a step count and other scalars. The stages of a pipeline that does
/// not accumulate update at different times, so each has its own.
constexpr int sharing_key(const AnyTensor& gradient) {
  const ir::Program& program = gradient.owner().program;
  const bool staggered = program.options.pipeline && program.options.accumulation == 1;
  const ir::Scope& scope = program.scope(gradient.node);
  const int stage = !staggered ? 0 : 1 + (scope.stage >= 0 ? scope.stage : scope.ipu);
  return 2 * stage + (gradient.dtype() == DType::f64 ? 1 : 0);
}

/// A 16-bit weight is the rounding of a master in f32. If it is not, it has been set or loaded, and
/// the master starts again from it.
template <class Rule>
constexpr void update_weight(OptimizerStep& step, const Rule& rule, const AnyVariable& variable,
                             const AnyTensor& gradient) {
  const AnyTensor w = variable;
  const DType dtype = w.dtype();
  if (dtype == computed(dtype)) {
    step.keep({w, variable.index}, rule(w, gradient));
    return;
  }
  const auto master = step.slot("master");
  const AnyTensor is_current = ops::cast(master.old, dtype) == w;
  const AnyTensor exact = ops::where(is_current, master.old, ops::widen(w));
  step.keep({w, variable.index},
            ops::cast(step.keep(master, rule(exact, ops::widen(gradient))), dtype));
}

}  // namespace detail

/// Updates those of `parameters` that have a gradient. Call it once for each group of parameters.
template <std::derived_from<Gradients> Given, Optimizer Rule>
constexpr void apply_gradients(const Given& gradients, const Rule& optimizer,
                               const Parameters& parameters, Site site = {}) {
  if (gradients.variables.builder == nullptr) throw GraphError{"apply_gradients: no gradients"};
  detail::ir::Builder& builder = *gradients.variables.builder;
  const detail::CallSite call{builder, site};
  if (builder.failed()) return;
  const detail::ir::ContextGuard guard{builder};
  AnyTensor proceed;
  if constexpr (requires { gradients.finite; }) proceed = gradients.finite;

  const detail::Vec<int> earlier = detail::count_optimizers(builder.program);
  detail::Vec<int> keys(earlier.size(), -1), distinct;
  for (const int variable : parameters.indices) keys[variable] = -2;
  for (int i = 0; i < gradients.size(); ++i) {
    int& key = keys[gradients.variables.indices[i]];
    if (key == -1) continue;
    key = detail::sharing_key(gradients.values[i]);
    if (distinct.find(key) < 0) distinct.push(key);
    const AnyVariable variable = gradients.variables[i];
    if (detail::ops::type_index(gradients.values[i]) !=
            builder.program.variables[variable.index].type &&
        gradients.values[i].type() !=
            TensorType{detail::computed(variable.dtype()), variable.shape()}) {
      detail::ops::fail(gradients.values[i], "apply_gradients: the variable '", variable.name(),
                        "' is ", variable.type(), " but its gradient is ",
                        gradients.values[i].type());
    }
  }
  if (distinct.empty()) builder.fail("apply_gradients: none of the parameters has a gradient");

  for (const int key : distinct) {
    detail::OptimizerStep step{builder, key % 2 == 1 ? DType::f64 : DType::f32, proceed};
    int i = 0;
    const auto select_next = [&] {
      while (i < gradients.size() && keys[gradients.variables.indices[i]] != key) ++i;
      if (i == gradients.size() || builder.failed()) return false;
      detail::update_beside(gradients.values[i]);
      step.select(gradients.variables.indices[i], earlier[gradients.variables.indices[i]]);
      return true;
    };
    if (!select_next()) return;
    const auto rule = optimizer.rule(step);
    do {
      detail::update_weight(step, rule, gradients.variables[i], gradients.values[i]);
      ++i;
    } while (select_next());
  }
}

template <std::derived_from<Gradients> Given, Optimizer Rule>
constexpr void apply_gradients(const Given& gradients, const Rule& optimizer, Site site = {}) {
  apply_gradients(gradients, optimizer, gradients.variables, site);
}

/// Trains those of `parameters` that the loss reaches.
template <TensorLike Loss, Optimizer Rule>
constexpr auto minimize(const Loss& loss, const Rule& optimizer, const Parameters& parameters,
                        Site site = {}) {
  apply_gradients(grad(loss, parameters, site), optimizer, site);
}

/// Trains every variable that the loss reaches.
template <TensorLike Loss, Optimizer Rule>
constexpr auto minimize(const Loss& loss, const Rule& optimizer, Site site = {}) {
  apply_gradients(grad(loss, Graph{loss.owner()}.parameters({}, site), site), optimizer, site);
}

}  // namespace graphdsl
