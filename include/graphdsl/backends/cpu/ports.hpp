#pragma once

#include <graphdsl/backends/cpu/counts.hpp>
#include <graphdsl/backends/cpu/names.hpp>
#include <graphdsl/passes/planning/plan.hpp>

// Where a plan puts the operands and results of a step, and how a loop steps through them.

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu::detail {

struct PlannedPort {
  planning::Home home;  ///< Of the first element. Slot 0 is for a missing one.
  DType dtype;
  Shape shape;
  planning::Layout layout;

  [[nodiscard]] constexpr Index bytes() const { return shape.size() * size_of(dtype); }
};

constexpr PlannedPort planned_port(const ir::Program& program, const planning::Plan& plan,
                                   int port) {
  const planning::View& view = plan.schedule.ports[port];
  // An assign has no type of its own.
  const bool assigns = program[view.node].op == Op::assign;
  const TensorType& type = program.type(assigns ? program.operand(view.node, 0) : view.node);
  planning::Home home = plan.arena.homes[view.root];
  home.offset += view.offset * size_of(type.dtype);
  return {home, type.dtype, type.shape, planning::layout_of(view, type.shape, plan.layouts)};
}

/// A layout by the axes of a loop, which are numbered from the innermost.
struct Stepping {
  Index strides[max_rank];
  int padded_axis;
  Index start, step, count;  ///< Of the padded axis.
};

/// Strides are in multiples of `unit`, and zero along the axes that broadcast.
constexpr Stepping stepping_of(const Shape& shape, const planning::Layout& layout, Index unit) {
  const int last = shape.count - 1;
  const int padded_axis = layout.padded_axis < 0 ? -1 : last - static_cast<int>(layout.padded_axis);
  Stepping stepping{{}, padded_axis, layout.start, layout.step, layout.count};
  for (int axis = 0; axis <= last; ++axis)
    if (shape[last - axis] != 1) stepping.strides[axis] = layout.strides[last - axis] * unit;
  return stepping;
}

/// Drops axes of extent 1, and joins neighbours that every port steps through evenly. Sets the
/// extents of the two or more axes that are left, and returns their number.
template <class Steppings>
GRAPHDSL_COLD constexpr int merge_axes(const Shape& shape, Steppings& ports, Index* extents) {
  int count = 0;
  for (int axis = 0; axis < shape.count; ++axis) {
    const Index extent = shape[shape.count - 1 - axis];
    if (extent == 1) continue;
    bool joins = count > 0;
    for (const Stepping& port : ports) {
      joins = joins && port.strides[axis] == port.strides[count - 1] * extents[count - 1] &&
              port.padded_axis != axis && port.padded_axis != count - 1;
    }
    if (joins) {
      extents[count - 1] *= extent;
      continue;
    }
    for (Stepping& port : ports) {
      port.strides[count] = port.strides[axis];
      if (port.padded_axis == axis) port.padded_axis = count;
    }
    extents[count++] = extent;
  }
  for (; count < 2; extents[count++] = 1)
    for (Stepping& port : ports) port.strides[count] = 0;
  return count;
}

}  // namespace graphdsl::cpu::detail
GRAPHDSL_IEEE_END
