#pragma once

#include <graphdsl/backends/cpu/straight/straighten.hpp>
#include <graphdsl/backends/cpu/widen.hpp>
#include <graphdsl/ir/freeze.hpp>
#include <graphdsl/passes/lower.hpp>
#include <graphdsl/passes/planning/plan.hpp>
#include <iterator>

// The rewrites that come before a plan.

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu::detail {

struct Rewrite {
  bool (*is_needed)(const ir::Program&);
  ir::Program (*apply)(const ir::Program&);
};

template <auto Keeps>
constexpr bool needs_lowering(const ir::Program& program) {
  const ir::Node* nodes = program.nodes.data();
  for (ir::NodeId id = 1, end = program.nodes.size(); id < end; ++id)
    if (has_body(nodes[id].op) && !Keeps(program, id)) return true;
  return false;
}

template <auto Keeps>
constexpr ir::Program lowered(const ir::Program& source) {
  ir::Program program = source;
  ir::Builder builder{program};
  passes::lower(builder, Keeps);
  return program;
}

/// Puts its body in the place of each op that `Keeps(program, id)` does not keep.
template <auto Keeps>
inline constexpr Rewrite lowering{needs_lowering<Keeps>, lowered<Keeps>};

inline constexpr Rewrite widening{has_narrow_kernels, with_wide_kernels};

template <const ir::Program& P, const auto& Rewrites, std::size_t Index>
struct Rewritten {
  static constexpr ir::Program start() { return Rewrites[Index].apply(P); }
  static constexpr void write(ir::Builder&) {}
};

inline constexpr ir::Program no_program;

/// A captured program after an array of rewrites, one evaluation for each, and with straight-line
/// code. It has no nodes if a rewrite passes the compiler's limits.
template <const ir::Program& P, const auto& Rewrites, std::size_t First = 0>
constexpr const ir::Program& rewritten() {
  if constexpr (First == std::size(Rewrites)) {
    return straight::straightened<P>();
  } else if constexpr (!Rewrites[First].is_needed(P)) {
    return rewritten<P, Rewrites, First + 1>();
  } else if constexpr (ir::Freezable<Rewritten<P, Rewrites, First>>) {
    return rewritten<ir::frozen<Rewritten<P, Rewrites, First>>, Rewrites, First + 1>();
  } else {
    return no_program;
  }
}

/// Whether what `rewritten` gave can be planned.
template <const ir::Program& P>
concept CanPlan = (P.nodes.size() > 0) && planning::Plannable<P>;

}  // namespace graphdsl::cpu::detail
GRAPHDSL_IEEE_END
