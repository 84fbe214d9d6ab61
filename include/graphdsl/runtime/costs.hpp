#pragma once

#include <graphdsl/passes/rewrite.hpp>

// What a program costs. For a captured program these are constants.
namespace graphdsl {
namespace detail {

/// `operands` are those of the composite `op`, whose attributes start `skip` words into `id`'s.
constexpr i64 composite_flops(const ir::Program& program, ir::Op op, ir::NodeId id, int skip) {
  const int first = skip > 0 ? 1 : 0;
  const Shape& x = program.shape(program.operand(id, first));
  if (op == ir::Op::attention) {
    const Shape& v = program.shape(program.operand(id, first + 2));
    return 2 * x.size(0, x.rank() - 1) * v[-2] * (x[-1] + v[-1]);
  }
  if (op == ir::Op::max_pool || op == ir::Op::sum_pool) {
    const auto window = program.attributes<ir::Window>(id, skip);
    const i64 outputs = program.shape(skip > 0 ? program.operand(id, 0) : id).size();
    return outputs * window.kernel[0] * window.kernel[1] * window.kernel[2];
  }
  if (op == ir::Op::add_n) return x.size() * (program.operands(id).size() - 1);
  return op == ir::Op::copy ? 0 : x.size();
}

constexpr i64 node_flops(const ir::Program& program, ir::NodeId id) {
  using ir::Op;
  const Op op = program[id].op;
  const auto operand = [&](int i) -> const Shape& { return program.shape(program.operand(id, i)); };
  const auto convolution = [](const Shape& y, const Shape& w) {
    return 2 * y.size() * w.size(1, w.rank());
  };
  if (op == Op::pullback)
    return 2 * composite_flops(program, static_cast<Op>(program.index(id)), id, 2);
  if (is_composite(op)) return composite_flops(program, op, id, 0);
  if (is_elementwise(op)) return op == Op::cast ? 0 : program.shape(id).size();
  if (is_reduction(op) || op == Op::cumsum) return operand(0).size();
  switch (op) {
    case Op::matmul:
      return 2 * program.shape(id).size() *
             operand(0)[program.attributes<ir::Transposes>(id).a != 0 ? -2 : -1];
    case Op::conv: return convolution(program.shape(id), operand(1));
    case Op::conv_input_grad: return convolution(operand(0), operand(1));
    case Op::conv_weight_grad: return convolution(operand(1), program.shape(id));
    case Op::index_add:
    case Op::scatter_add: return operand(2).size();
    default: return 0;
  }
}

}  // namespace detail

/// The arithmetic of one run. A multiply-add counts 2, and any other op 1 for each element. A
/// `cond` counts as its dearer branch, and attention as if nothing were masked.
template <class Program>
constexpr i64 flops(const Program& whole) {
  const ir::Program& program = whole.graph();
  detail::Vec<i64> of_body(program.bodies.size(), 0);
  for (const int body : detail::passes::callees_first(program)) {
    for (const ir::NodeId id : program.bodies[body].order) {
      const ir::Op op = program[id].op;
      if (!is_control_flow(op)) {
        of_body[body] += detail::node_flops(program, id);
        continue;
      }
      i64 dearest = 0;
      for (const int callee : detail::passes::callees(program, id))
        dearest = of_body[callee] > dearest ? of_body[callee] : dearest;
      const bool loops = op == ir::Op::repeat || op == ir::Op::scan;
      of_body[body] += dearest * (loops ? program.attributes<ir::Loop>(id).count : 1);
    }
  }
  return of_body[0] * program.options.batches_per_run;
}

/// The number of elements in the variables that `g.variable` declared.
template <class Program>
constexpr i64 parameter_count(const Program& whole) {
  const ir::Program& program = whole.graph();
  i64 count = 0;
  for (const ir::Variable& variable : program.variables)
    if (variable.role == ir::Role::trained) count += program.types[variable.type].shape.size();
  return count;
}

}  // namespace graphdsl
