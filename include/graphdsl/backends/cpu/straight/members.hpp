#pragma once

#include <graphdsl/backends/cpu/linalg/small.hpp>
#include <graphdsl/passes/planning/views.hpp>

// What straight-line code needs to know of one node.

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu::detail::straight {

using ir::NodeId;

/// No tensor of straight-line code has more elements for each item.
inline constexpr Index largest_item = 256;
/// An axis this long fills a vector, so loops do well along it.
inline constexpr Index wide_extent = 16;

inline constexpr int no_axis = -1;   ///< Of a tensor that all items share.
inline constexpr int bad_axis = -2;  ///< The op mixes the items along that axis.

/// Whether straight-line code can compute the op.
constexpr bool has_scalar_form(Op op) {
  using namespace ir::kind;
  return is(op, elementwise | reduction | view) || op == Op::add_n || op == Op::concat ||
         op == Op::cumsum || op == Op::matmul || has_system_kernel(op);
}

/// What one of `items` has of a tensor. Each has consecutive positions along `axis`.
constexpr Shape item_shape(Shape shape, int axis, Index items) {
  if (axis >= 0) shape.extents[axis] /= items;
  return shape;
}

/// The axis along which operand `i` has its items, if the result has them along `axis`.
constexpr int operand_axis(const ir::Program& program, NodeId id, int i, int axis, Index items) {
  if (axis == no_axis) return no_axis;
  const Op op = program[id].op;
  const Shape& shape = program.shape(id);
  const Shape& from = program.shape(program.operand(id, i));
  if (is_elementwise(op) || op == Op::broadcast || op == Op::add_n) {
    const int own = axis - shape.count + from.count;
    return own < 0 || from[own] == 1 ? no_axis : own;
  }
  if (op == Op::permute)
    return static_cast<int>(program.attributes<ir::Permutation>(id).source[axis]);
  if (op == Op::reshape) {
    for (int own = 0; own < from.count; ++own)
      if (from.size(0, own) == shape.size(0, axis) && from[own] % items == 0) return own;
    return bad_axis;
  }
  if (is_reduction(op)) return axis;
  if (op != Op::matmul && !has_system_kernel(op))
    return axis == program.index(id) ? bad_axis : axis;
  const int rows = shape.count - 2;
  if (axis < rows) return axis;
  if (op != Op::matmul) return bad_axis;
  if (axis - rows != i) return no_axis;
  const auto [a, b] = program.attributes<ir::Transposes>(id);
  return (i == 0 ? a : b) != 0 ? rows + 1 - i : axis;
}

/// Rough cycles for one element, or for one vector of them.
constexpr Index weight_of(Op op) {
  const ops::Effort effort = ops::traits_of(op).effort;
  if (effort == ops::Effort::plain) return 1;
  return effort == ops::Effort::division || effort == ops::Effort::root ? 3 : 12;
}

/// What a node asks of each way of running it, for one item.
struct Costs {
  Index instructions = 0;  ///< At most so many are written.
  Index in_registers = 0;  ///< Cycles, as straight-line code.
  Index in_loops = 0;      ///< Cycles, with vectors along the node's last axis.
};

/// `shape` and `first` are an item's part of the result and of the first operand.
constexpr Costs costs_of(const ir::Program& program, NodeId id, const Shape& shape,
                         const Shape& first) {
  constexpr Index passing_through_memory = 2;
  const Op op = program[id].op;
  const Index size = shape.size();
  const Index lanes = program.type(id).dtype == DType::f64 ? 2 : 4;
  const auto vectors = [&](Index count) { return pieces(count / lanes, 2) + count % lanes; };
  const Index columns = shape.count > 0 ? shape[-1] : 1;
  if (op == Op::matmul) {
    const auto [a, b] = program.attributes<ir::Transposes>(id);
    const Index depth = first[a != 0 ? -2 : -1];
    const Index by_dots = size * (vectors(depth) + 2);
    const Index by_rows = (size / columns + (b != 0 ? 2 : 0)) * depth * vectors(columns);
    const Index loops = b != 0 || columns == 1 ? least(by_dots, by_rows) : by_rows;
    return {2 * size * depth, size * depth, loops + passing_through_memory};
  }
  if (has_system_kernel(op)) {
    const Index steps = size * (2 * shape[-2] + 6);
    return {3 * steps, steps / 2, steps};
  }
  if (is_reduction(op) || op == Op::cumsum)
    return {first.size(), first.size(), first.size() + passing_through_memory};
  if (op == Op::pad || op == Op::concat) return {1, 0, size + passing_through_memory};
  if (is_view(op)) return {};
  return {3 * size, size * weight_of(op),
          size / columns * vectors(columns) * weight_of(op) + passing_through_memory};
}

}  // namespace graphdsl::cpu::detail::straight
GRAPHDSL_IEEE_END
