#pragma once

#include <graphdsl/ops/dispatch.hpp>
#include <graphdsl/passes/lower.hpp>
#include <graphdsl/passes/planning/loop_code.hpp>

GRAPHDSL_IEEE_BEGIN
// Short names for the layers that this executor builds on.
namespace graphdsl::cpu::detail {

namespace ir = graphdsl::detail::ir;
namespace ops = graphdsl::detail::ops;
namespace passes = graphdsl::detail::passes;
namespace planning = graphdsl::detail::planning;

using ir::Op;

/// Here a Vec is a vector register.
template <class T>
using List = graphdsl::detail::Vec<T>;

}  // namespace graphdsl::cpu::detail
GRAPHDSL_IEEE_END
