#pragma once

#include <graphdsl/backends/cpu/serial/indexing.hpp>
#include <graphdsl/backends/cpu/task.hpp>

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu::detail {

/// For a `SerialKernel`.
template <class Kernel>
GRAPHDSL_COLD Step bind_serial(const Task& task) {
  static constexpr int most_ports = 4;
  const Kernel kernel{task.program, task.node};
  task.resources.reserve_workspace(static_cast<std::size_t>(kernel.workspace_bytes()));
  Address ports[most_ports];
  for (int i = 0; i < most_ports; ++i)
    ports[i] = i < task.input_count ? task.inputs[i].at : task.outputs[0].at;
  return [=](const Resources& resources) {
    std::byte* const at[] = {ports[0].get(), ports[1].get(), ports[2].get(), ports[3].get()};
    const Kernel sizes = kernel;  // A copy, which the kernel's own stores cannot change.
    sizes(at, resources.workspace);
  };
}

GRAPHDSL_COLD inline Step bind_concat(const Task& task) {
  struct Part {
    Address at;
    ConcatPart copy;
  };
  List<Part> parts;
  for (int i = 0; i < task.input_count; ++i)
    parts.push({task.inputs[i].at, {task.program, task.node, i}});
  return [=, y = task.outputs[0].at](const Resources&) {
    std::byte* to = y.get();
    for (const Part& part : parts) to = part.copy(to, part.at.get());
  };
}

}  // namespace graphdsl::cpu::detail
GRAPHDSL_IEEE_END
