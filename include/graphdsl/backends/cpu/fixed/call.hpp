#pragma once

#include <graphdsl/backends/cpu/counts.hpp>
#include <graphdsl/backends/cpu/isa.hpp>

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu::detail::fixed {

/// Runs a kernel of about `Cost` cycles. A short one joins its caller, where the compiler keeps
/// values in registers from one step to the next. A long one would gain nothing by that.
template <class Tag, class Kernel, Index Cost, class... Args>
GRAPHDSL_FLATTENED void call(Args... args) {
  if constexpr (Cost <= 200) {
    Kernel::template run<Tag>(args...);
  } else {
    Tag::template run<Kernel>(args...);
  }
}

}  // namespace graphdsl::cpu::detail::fixed
GRAPHDSL_IEEE_END
