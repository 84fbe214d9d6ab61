#pragma once

#include <graphdsl/autodiff/reverse.hpp>

// Gradients of a loss by tensors and by variables, and why one does not exist.
namespace graphdsl::autodiff {

/// As in "input 'x'" or "the result of matmul (model.cpp:12)".
constexpr detail::Text describe(const ir::Program& program, NodeId id) {
  const Op op = program[id].op;
  if (op == Op::load)
    return detail::message("input '", program.text(program.inputs[program.index(id)].name), "'");
  if (op == Op::read)
    return detail::message("variable '", program.text(program.variables[program.index(id)].name),
                           "'");
  return detail::message("the result of ", name_of(op), detail::where(program[id].site()));
}

/// Why no gradient flows from `loss` back to any of `sources`.
constexpr detail::Text why_no_gradient(const AnyTensor& loss, const Tensors& sources) {
  const ir::Program& program = loss.owner().program;
  if (!sources.empty() && !is_float(sources[0].dtype())) {
    return detail::message("its dtype is ", sources[0].dtype(), ", and only floats have one");
  }
  constexpr NodeId unrelated = -1, open = 0;
  Vec<NodeId> barrier(program.nodes.size(), unrelated);
  for (const AnyTensor& x : sources) barrier[x.node] = open;
  for (NodeId id = 1; id <= loss.node; ++id) {
    for (const NodeId x : program.operands(id))
      barrier[id] = barrier[x] > barrier[id] ? barrier[x] : barrier[id];
    const bool blocks = program[id].op == Op::detach || !is_float(program.type(id).dtype);
    if (barrier[id] == open && blocks) barrier[id] = id;
  }
  const NodeId found = barrier[loss.node];
  if (found == unrelated) return detail::message("the loss does not depend on it");
  if (found == open)
    return detail::message(
        "it reaches the loss only through a subgraph or custom op that passes none back");
  return detail::message("it reaches the loss only through ", name_of(program[found].op),
                         detail::where(program[found].site()), ", which has no gradient");
}

constexpr AnyTensor refuse_gradient(const AnyTensor& loss, std::string_view of,
                                    const Tensors& sources) {
  return ops::fail(loss, "grad: the gradient of ", of,
                   " does not exist: ", why_no_gradient(loss, sources));
}

constexpr bool require_loss(const AnyTensor& loss) {
  if (loss.size() == 1 && is_float(loss.dtype())) return true;
  ops::fail(loss, "grad: the loss must be a float scalar but is ", loss.type(),
            "; take its sum or mean");
  return false;
}

/// The gradient of the loss by each source; absent where there is no path.
constexpr Tensors loss_gradients(const AnyTensor& loss, const Tensors& sources) {
  ir::Builder& builder = loss.owner();
  if (!require_loss(loss) || builder.failed()) return Tensors(sources.size(), {builder, 0});
  const ir::ContextGuard guard{builder};
  const AnyTensor local_loss{builder, builder.local(loss.node)};
  Tensors local_sources;
  for (const AnyTensor& x : sources) local_sources.push({builder, builder.local(x.node)});
  builder.adopt_context(loss.node);
  builder.context.phase = ir::Phase::backward;
  return backpropagate({local_loss}, {ops::ones_like(loss)}, local_sources);
}

/// The reads of the given variables in the current body that come before `loss`.
constexpr Tensors reads_of(const AnyTensor& loss, const Vec<int>& variables) {
  ir::Builder& builder = loss.owner();
  const ir::Program& program = builder.program;
  Vec<bool> wanted(program.variables.size(), false);
  for (const int variable : variables) wanted[variable] = true;
  Tensors reads;
  const ir::Node* nodes = program.nodes.data();
  for (NodeId id = 1; id <= loss.node; ++id)
    if (nodes[id].op == Op::read && nodes[id].body == builder.context.body &&
        wanted[program.index(id)])
      reads.push({builder, id});
  return reads;
}

/// The gradient of each variable, summed over its reads; absent where the loss does not reach it.
/// Each is marked, so that passes can accumulate or all-reduce it before anything uses it.
constexpr Tensors variable_gradients(const AnyTensor& loss, const Vec<int>& variables) {
  ir::Builder& builder = loss.owner();
  const Tensors reads = reads_of(loss, variables);
  const Tensors terms = loss_gradients(loss, reads);
  if (builder.failed()) return Tensors(variables.size(), {builder, 0});
  const ir::ContextGuard guard{builder};
  Tensors totals(builder.program.variables.size(), {});
  Vec<NodeId> first_read(totals.size(), 0);
  for (int i = 0; i < reads.size(); ++i) {
    if (!terms[i].has_value()) continue;
    const int variable = builder.program.index(reads[i].node);
    builder.adopt_context(terms[i].node);
    if (first_read[variable] == 0) first_read[variable] = reads[i].node;
    totals[variable] = totals[variable].has_value() ? totals[variable] + terms[i] : terms[i];
  }
  Tensors gradients;
  for (const int variable : variables) {
    AnyTensor total = totals[variable];
    if (total.has_value()) {
      builder.adopt_context(first_read[variable]);
      builder.context.phase = ir::Phase::backward;
      total = ops::emit(Op::gradient, ops::type_index(total), {total},
                        builder.pack(ir::Index{variable}));
    }
    gradients.push(total);
  }
  return gradients;
}

}  // namespace graphdsl::autodiff
