#pragma once

#include <graphdsl/backends/cpu/straight/kernel.hpp>
#include <graphdsl/backends/cpu/task.hpp>

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu::detail {

/// For a `straight::Kernel`. Threads share its items.
template <class Kernel>
GRAPHDSL_COLD Step bind_straight(const Task& task) {
  static constexpr Index grain = 64;
  const auto run = least_kernel_for<Kernel, Kernel::is_wide, std::byte* const*, Index, Index>(
      task.resources.workers.isa);
  Address ports[Kernel::ports];
  for (int i = 0; i < Kernel::ports; ++i)
    ports[i] = i < task.input_count ? task.inputs[i].at : task.outputs[i - task.input_count].at;
  return [=](const Resources& resources) {
    std::byte* at[Kernel::ports];
    for (int i = 0; i < Kernel::ports; ++i) at[i] = ports[i].get();
    if constexpr (Kernel::items <= grain) return run(at, 0, Kernel::items);
    split(
        resources.workers, pieces(Kernel::items, grain), grain * Kernel::cost,
        [&](Index begin, Index end) { run(at, begin * grain, least(end * grain, Kernel::items)); });
  };
}

}  // namespace graphdsl::cpu::detail
GRAPHDSL_IEEE_END
