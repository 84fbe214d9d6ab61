#pragma once

#include <graphdsl/ops/rules.hpp>

// Reverse mode. It writes ordinary ops, so its results can be differentiated again.
namespace graphdsl::autodiff {

using detail::Vec;
using ir::NodeId;
using ir::Op;
using ops::Tensors;

/// A node of several results or of the user's, whose operands are differentiated together.
struct Joint : ops::NodeView {
  Tensors dys;       ///< For each result; absent where nothing depends on it.
  Vec<bool> wanted;  ///< For each operand.
};

constexpr Tensors joint_gradients(const Joint& joint);

/// One backward sweep over the nodes of the current body.
class Sweep {
 public:
  /// Prepares to find gradients of `outputs` with respect to `sources`.
  constexpr Sweep(const Tensors& outputs, const Tensors& sources) : builder_{outputs[0].owner()} {
    first_ = builder_.program.nodes.size();
    for (const AnyTensor& x : sources) first_ = x.node < first_ ? x.node : first_;
    for (const AnyTensor& y : outputs) end_ = y.node < end_ ? end_ : y.node + 1;
    if (builder_.failed() || end_ <= first_) end_ = first_;
    state_.resize(end_ - first_, {false, -1, 0});
    for (const AnyTensor& x : sources)
      if (x.node < end_) at(x.node).active = is_float(x.dtype());
    mark_active();
  }

  /// Adds a term to the gradient of `y`.
  constexpr void contribute(NodeId y, const AnyTensor& term) {
    if (!term.has_value() || !is_active(y)) return;
    const ir::Program& program = builder_.program;
    const NodeId shaped = program[term.node].type == program[y].type
                              ? term.node
                              : ops::sum_to(term, Shape{program.shape(y)}).node;
    State& state = at(y);
    state.last_term = terms_.push({shaped, state.last_term});
  }

  constexpr void run() {
    const ir::ContextGuard guard{builder_};
    for (NodeId id = end_ - 1; id >= first_ && !builder_.failed(); --id) {
      State& state = state_.data()[id - first_];
      if (!state.active) continue;
      const Op op = builder_.program.nodes.data()[id].op;
      if (state.last_term < 0 && !has_results(op)) continue;
      builder_.adopt_context(id);
      builder_.context.phase = ir::Phase::backward;
      if (!has_results(op)) state.gradient = total(state.last_term);
      if (has_results(op) || op == Op::custom) {
        step_jointly(id);
      } else if (op != Op::result && op != Op::detach) {
        step(id, op, {builder_, state.gradient});
      }
    }
  }

  /// After `run`: the gradient of a node, which is absent if no output depends on it.
  constexpr AnyTensor gradient(NodeId id) {
    if (builder_.failed()) return {builder_, 0};
    return is_active(id) && at(id).last_term >= 0 ? AnyTensor{builder_, at(id).gradient}
                                                  : AnyTensor{};
  }

 private:
  struct State {
    bool active;  ///< Whether it varies smoothly with a source.
    int last_term;
    NodeId gradient;
  };
  struct Term {
    NodeId value;
    int previous;
  };

  constexpr State& at(NodeId id) { return state_.data()[id - first_]; }
  constexpr bool is_active(NodeId id) { return id >= first_ && id < end_ && at(id).active; }

  constexpr void mark_active() {
    const ir::Program& program = builder_.program;
    const NodeId* pool = program.operand_pool.data();
    State* state = state_.data();
    for (NodeId id = first_; id < end_; ++id) {
      const ir::Node& node = program.nodes.data()[id];
      if (node.op == Op::detach || node.op == Op::assign || node.op == Op::store ||
          program.types.data()[node.type].dtype > DType::f64)
        continue;
      for (int i = node.operands.first, last = i + node.operands.count; i < last; ++i)
        if (pool[i] >= first_ && state[pool[i] - first_].active) state[id - first_].active = true;
    }
  }

  constexpr NodeId total(int last_term) {
    if (terms_[last_term].previous < 0) return terms_[last_term].value;
    Tensors latest_first, terms;
    for (int i = last_term; i >= 0; i = terms_[i].previous)
      latest_first.push({builder_, terms_[i].value});
    while (!latest_first.empty()) terms.push(latest_first.pop());
    return ops::add_n(terms).node;
  }

  constexpr void step(NodeId id, Op op, const AnyTensor& dy) {
    const int count = builder_.program[id].operands.count;
    if (count == 0) return;
    const auto vjp = ops::rule_of(op).vjp;
    if (vjp == nullptr) return step_through_composite(id, dy);
    const ops::Backward backward{
        {builder_, id}, {builder_, builder_.program.operand(id, 0)}, {builder_, id}, dy};
    for (int i = 0; i < count; ++i)
      if (const NodeId x = builder_.program.operand(id, i); is_active(x))
        contribute(x, vjp(backward, i));
  }

  /// Leaves the choice between a kernel and the differentiated body to the executor.
  constexpr void step_through_composite(NodeId id, const AnyTensor& dy) {
    ir::Program& program = builder_.program;
    Vec<NodeId> operands{dy.node};
    Vec<int> types;
    ir::Pullback pullback{static_cast<i64>(program[id].op), 0};
    for (const NodeId x : program.operands(id)) {
      if (is_active(x)) pullback.wanted |= i64{1} << types.size();
      operands.push(x), types.push(program[x].type);
    }
    if (pullback.wanted == 0) return;
    ir::Span attributes = builder_.pack(pullback);
    for (const ir::Span own = program[id].attributes; attributes.count < own.count + 2;
         ++attributes.count)
      program.attribute_pool.push(program.attribute_pool[own.first + attributes.count - 2]);
    const NodeId node = builder_.add_with_results(Op::pullback, types, operands, attributes);
    for (int i = 0; i < types.size() && node != 0; ++i)
      contribute(operands[1 + i], {builder_, node + 1 + i});
  }

  constexpr void step_jointly(NodeId id) {
    const ir::Program& program = builder_.program;
    Joint joint{{builder_, id}, {}, {}};
    const bool single = !has_results(program[id].op);
    bool needed = false;
    for (int i = 0, count = single ? 1 : program.result_count(id); i < count; ++i) {
      joint.dys.push(gradient(single ? id : id + 1 + i));
      needed |= joint.dys.back().has_value();
    }
    for (const NodeId x : program.operands(id)) joint.wanted.push(is_active(x));
    if (!needed || joint.wanted.find(true) < 0) return;
    const Tensors gradients = joint_gradients(joint);
    for (int i = 0; i < gradients.size() && !builder_.failed(); ++i)
      contribute(program.operand(id, i), gradients[i]);
  }

  ir::Builder& builder_;
  NodeId first_ = 0;
  NodeId end_ = 0;
  Vec<State> state_;
  Vec<Term> terms_;
};

/// For each source, the sum over i of `dys[i]` times the derivative of `outputs[i]`. A gradient
/// with no path is absent, and so may any of `outputs[1...]` or `dys` be.
constexpr Tensors backpropagate(const Tensors& outputs, const Tensors& dys,
                                const Tensors& sources) {
  Sweep sweep{outputs, sources};
  for (int i = 0; i < outputs.size(); ++i) sweep.contribute(outputs[i].node, dys[i]);
  sweep.run();
  Tensors gradients;
  for (const AnyTensor& x : sources) gradients.push(sweep.gradient(x.node));
  return gradients;
}

/// Differentiates `write(operands)` by the operands that are wanted, as if they were independent.
template <class Write>
constexpr Tensors differentiate(const Tensors& operands, const Vec<bool>& wanted,
                                const Tensors& dys, Write write) {
  Tensors inputs = operands, sources;
  for (int i = 0; i < inputs.size(); ++i)
    if (wanted[i]) sources.push(inputs[i] = ops::identity(inputs[i]));
  const Tensors found = backpropagate(write(inputs), dys, sources);
  Tensors gradients(operands.size(), {});
  for (int i = 0, next = 0; i < inputs.size(); ++i)
    if (wanted[i]) gradients[i] = found[next++];
  return gradients;
}

/// The results of the pullback node `id`, written as the differentiated body of its composite.
constexpr Tensors write_pullback(const Tensors& dy_and_operands, NodeId id) {
  const auto pullback = dy_and_operands[0].owner().program.attributes<ir::Pullback>(id);
  Tensors operands;
  Vec<bool> wanted;
  for (int i = 1; i < dy_and_operands.size(); ++i) {
    operands.push(dy_and_operands[i]);
    wanted.push((pullback.wanted >> (i - 1) & 1) != 0);
  }
  Tensors gradients =
      differentiate(operands, wanted, {dy_and_operands[0]}, [&](const Tensors& inputs) {
        return Tensors{ops::write_body(static_cast<Op>(pullback.op), inputs, id, 2)};
      });
  for (int i = 0; i < operands.size(); ++i)
    if (!gradients[i].has_value()) gradients[i] = ops::zeros_like(operands[i]);
  return gradients;
}

constexpr Tensors operands_of(const ops::NodeView& node) {
  Tensors operands;
  for (int i = 0; i < node.operand_count(); ++i) operands.push(node.operand(i));
  return operands;
}

constexpr Tensors joint_gradients(const Joint& joint) {
  const Op op = joint.builder.program[joint.id].op;
  if (op == Op::pullback) {
    return differentiate(operands_of(joint), joint.wanted, joint.dys,
                         [&](const Tensors& inputs) { return write_pullback(inputs, joint.id); });
  }
  ops::fail({joint.builder, 0}, name_of(op), " has no gradient");
  return {};
}

}  // namespace graphdsl::autodiff
