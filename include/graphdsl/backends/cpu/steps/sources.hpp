#pragma once

#include <graphdsl/backends/cpu/serial/random.hpp>
#include <graphdsl/backends/cpu/task.hpp>

// Ops that make a tensor from nothing, or by code that is not ours.

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu::detail {

template <class T>
Step bind_random(const Task& task) {
  static constexpr Index grain = 64;
  return [key = task.inputs[0].at, y = task.outputs[0].at,
          count = task.outputs[0].shape.size()](const Resources& resources) {
    const graphdsl::detail::RandomDraw draw{key.get<i32>()[0], key.get<i32>()[1]};
    split(resources.workers, pieces(count, grain), grain, [&](Index begin, Index end) {
      dispatch<DrawUniform>(resources.workers.isa, draw, y.get<T>(), begin * grain,
                            least(end * grain, count));
    });
  };
}

inline Step bind_custom(const Task& task) {
  List<ir::Buffer> buffers;
  List<Address> addresses;
  for (int i = 0; i < task.input_count + task.output_count; ++i) {
    const Operand& operand =
        i < task.input_count ? task.inputs[i] : task.outputs[i - task.input_count];
    buffers.push({nullptr, {operand.dtype, operand.shape}});
    addresses.push(operand.at);
  }
  const auto kernel = task.program.extensions[task.program.index(task.node)]->kernel;
  return [=, count = task.input_count](const Resources&) mutable {
    for (int i = 0; i < buffers.size(); ++i) buffers[i].data = addresses[i].get();
    kernel(buffers.data(), count, buffers[count]);
  };
}

}  // namespace graphdsl::cpu::detail
GRAPHDSL_IEEE_END
