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

/// Weights that share a step count and other scalars.
struct UpdateGroup {
  DType dtype;
  int stage;
  Vec<int> members;  ///< Positions among the gradients.
};

/// The stages of a pipeline that does not accumulate update at different times.
constexpr int updating_stage(const AnyTensor& gradient) {
  const ir::Program& program = gradient.owner().program;
  if (!program.options.pipeline || program.options.accumulation != 1) return 0;
  const ir::Scope& scope = program.scope(gradient.node);
  return scope.stage >= 0 ? scope.stage : scope.ipu;
}

constexpr void require_fit(const AnyVariable& variable, const AnyTensor& gradient) {
  if (ops::type_index(gradient) == variable.owner().program.variables[variable.index].type ||
      gradient.type() == TensorType{computed(variable.dtype()), variable.shape()}) {
    return;
  }
  ops::fail(gradient, "apply_gradients: the variable '", variable.name(), "' is ", variable.type(),
            " but its gradient is ", gradient.type());
}

/// Sorts those of `parameters` that have a gradient.
constexpr Vec<UpdateGroup> update_groups(const Gradients& gradients, const Parameters& parameters) {
  ir::Builder& builder = owner_of(gradients);
  Vec<bool> wanted(builder.program.variables.size(), false);
  for (const int variable : parameters.indices) wanted[variable] = true;
  Vec<UpdateGroup> groups;
  for (int i = 0; i < gradients.size(); ++i) {
    if (!wanted[gradients.variables.indices[i]]) continue;
    const AnyTensor& gradient = gradients.values[i];
    require_fit(gradients.variables[i], gradient);
    const DType dtype = gradient.dtype() == DType::f64 ? DType::f64 : DType::f32;
    const int stage = updating_stage(gradient);
    int at = 0;
    while (at < groups.size() && (groups[at].dtype != dtype || groups[at].stage != stage)) ++at;
    if (at == groups.size()) groups.push({dtype, stage, {}});
    groups[at].members.push(i);
  }
  if (groups.empty()) builder.fail("apply_gradients: none of the parameters has a gradient");
  return groups;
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
  detail::ir::Builder& builder = detail::owner_of(gradients);
  const detail::CallSite call{builder, site};
  if (builder.failed()) return;
  const detail::ir::ContextGuard guard{builder};
  AnyTensor proceed;
  if constexpr (requires { gradients.finite; }) proceed = gradients.finite;

  const detail::Vec<int> earlier = detail::count_optimizers(builder.program);
  for (const detail::UpdateGroup& group : detail::update_groups(gradients, parameters)) {
    if (builder.failed()) return;
    detail::OptimizerStep step{builder, group.dtype, proceed};
    const auto select = [&](int i) {
      const int variable = gradients.variables.indices[i];
      detail::update_beside(gradients.values[i]);
      step.select(variable, earlier[variable]);
    };
    // What the group shares is kept under the name of its first weight.
    const int first = group.members[0];
    select(first);
    const auto rule = optimizer.rule(step);
    for (const int i : group.members) {
      if (i != first) select(i);
      detail::update_weight(step, rule, gradients.variables[i], gradients.values[i]);
    }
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
