#pragma once

#include <graphdsl/backends/cpu/linalg/small.hpp>
#include <graphdsl/backends/cpu/serial/rows.hpp>

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu::detail {

/// Whether fixed code runs an op that has a body as it is. The others are lowered.
constexpr bool has_fixed_kernel(const ir::Program& program, ir::NodeId id) {
  const Op op = planning::subject_of(program, id);
  if (is_elementwise(op) || op == Op::gelu || op == Op::custom_several || op == Op::argsort ||
      op == Op::scatter)
    return true;
  if (op == Op::add_n) return program[id].op == op && program.operands(id).count == 3;
  if (ops::traits_of(op).works_by_rows) return has_vectors && has_row_kernel(program, id);
  return has_system_kernel(op);
}

}  // namespace graphdsl::cpu::detail
GRAPHDSL_IEEE_END
