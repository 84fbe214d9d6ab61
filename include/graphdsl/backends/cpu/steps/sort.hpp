#pragma once

#include <graphdsl/backends/cpu/serial/sort.hpp>
#include <graphdsl/backends/cpu/task.hpp>

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu::detail {

template <class Key>
GRAPHDSL_COLD Step bind_argsort(const Task& task) {
  using Sorter = LineSorter<Key>;
  if (task.outputs[0].shape.size() == 0) return {};
  const Sorter sorter{task.program, task.node};
  const DType dtype = task.inputs[0].dtype;
  const auto run = dtype == DType::f32   ? &Sorter::template run<f32>
                   : dtype == DType::f64 ? &Sorter::template run<f64>
                   : dtype == DType::i32 ? &Sorter::template run<i32>
                                         : &Sorter::template run<i64>;
  task.resources.reserve_scratch(static_cast<std::size_t>(sorter.capacity) *
                                 sizeof(typename Sorter::Candidate));
  return [=, x = task.inputs[0].at, y = task.outputs[0].at](const Resources& resources) {
    const Workers& workers = resources.workers;
    const AroundAxis& axes = sorter.axes;
    const Index lines = axes.outer * axes.inner;
    const Index parts = most(least(lines, lines * axes.extent >> 13), 1);
    workers.each(parts, [&](Index part, int thread) {
      for (Index line = lines * part / parts; line < lines * (part + 1) / parts; ++line) {
        (sorter.*run)(x.get(), y.get<i64>(), line,
                      scratch_at<typename Sorter::Candidate>(workers.scratch_of(thread), 0));
      }
    });
  };
}

}  // namespace graphdsl::cpu::detail
GRAPHDSL_IEEE_END
