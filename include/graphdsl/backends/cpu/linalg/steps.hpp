#pragma once

#include <graphdsl/backends/cpu/linalg/factorization.hpp>
#include <graphdsl/backends/cpu/task.hpp>

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu::detail {

/// Whether the node's matrices go one to a lane. The larger ones repay that only in numbers.
constexpr bool is_small_system(const ir::Program& program, ir::NodeId id) {
  const Shape& a = program.shape(program.operand(id, 0));
  const Index limit = a.size(0, a.count - 2) >= group_size / 2 ? 24 : 8;
  return a[-1] <= limit && program.shape(id)[-1] <= limit;
}

/// The matrices of a step. `given` becomes `result`, by way of a solver's `matrix`.
template <class T>
struct Systems {
  struct Matrices {
    Address at;
    Index size;  ///< of each

    [[nodiscard]] T* operator[](Index i) const { return at.get<T>() + i * size; }
  };

  SystemForm form;
  Index count;
  Matrices matrix;
  Matrices given;
  Matrices result;

  GRAPHDSL_COLD explicit Systems(const Task& task) {
    const auto matrices = [](const Operand& x) {
      return Matrices{x.at, x.shape[-2] * x.shape[-1]};
    };
    const Operand& last = task.inputs[task.input_count - 1];
    form = system_form(task.program, task.node);
    count = last.shape.size(0, last.shape.count - 2);
    given = matrices(last);
    result = matrices(task.outputs[0]);
    matrix =
        task.input_count > 1 ? matrices(task.inputs[task.input_count - 2]) : Matrices{last.at, 0};
  }

  [[nodiscard]] Index multiplications() const { return form.side * given.size; }

  /// Calls `body(begin, end, workers)` on parts of the batch, each with the scratch of one thread.
  template <class Body>
  void in_parts(const Workers& workers, Index unit, const Body& body) const {
    const Index units = pieces(count, unit);
    const Index worth = count * (multiplications() + 8 * given.size) >> 17;
    const Index most_parts = workers.threads() == 1 ? 1 : least(units, 4 * workers.threads());
    const Index parts = least(worth, most_parts);
    if (parts <= 1) return body(0, count, workers.only(0));
    workers.each(parts, [&](Index part, int thread) {
      const Index end = least(units * (part + 1) / parts * unit, count);
      body(units * part / parts * unit, end, workers.only(thread));
    });
  }
};

template <class T>
GRAPHDSL_COLD Step bind_small_systems(const Task& task,
                                      void (*kernel)(T*, T*, Index, const SystemForm*)) {
  const Systems<T> systems{task};
  task.resources.reserve_scratch((systems.matrix.size + systems.result.size) * group_size *
                                 sizeof(T));
  return [=](const Resources& resources) {
    systems.in_parts(
        resources.workers, group_size, [&](Index begin, Index end, const Workers& own) {
          const auto& [form, total, matrix, given, result] = systems;
          T* const a = scratch_at<T>(own.scratch, 0);
          T* const x = a + matrix.size * group_size;
          for (Index i = begin; i < end; i += group_size) {
            const Index count = least(group_size, end - i);
            if (matrix.size > 0)
              transpose(own.isa, a, group_size, matrix[i], matrix.size, count, matrix.size);
            transpose(own.isa, x, group_size, given[i], given.size, count, given.size);
            kernel(a, x, count, &form);
            transpose(own.isa, result[i], result.size, x, group_size, result.size, count);
          }
        });
  };
}

template <class T>
GRAPHDSL_COLD Step bind_large_systems(const Task& task,
                                      void (*kernel)(const Workers&, const SystemForm&, const T*,
                                                     const T*, T*)) {
  const Systems<T> systems{task};
  task.resources.reserve_scratch(gemm_scratch_bytes);
  task.resources.reserve_scratch(Panel<T>::bytes_for(systems.form.side));
  return [=](const Resources& resources) {
    const auto run = [&](Index begin, Index end, const Workers& workers) {
      for (Index i = begin; i < end; ++i)
        kernel(workers, systems.form, systems.matrix[i], systems.given[i], systems.result[i]);
    };
    // Threads share the products within a matrix if there are too few matrices to go round.
    if (systems.count < resources.workers.threads())
      return run(0, systems.count, resources.workers);
    systems.in_parts(resources.workers, 1, run);
  };
}

/// Without `any_size`, it compiles no products and takes only small systems.
template <class T, class Small, class Large, bool any_size>
Step bind_systems(const Task& task) {
  if (task.outputs[0].shape.size() == 0) return {};
  if constexpr (any_size) {
    if (!is_small_system(task.program, task.node))
      return bind_large_systems<T>(task, &Large::template run<T>);
  }
  const Isa isa = task.resources.workers.isa;
  return bind_small_systems<T>(
      task, kernel_for<EachOfGroup<Small>, T*, T*, Index, const SystemForm*>(isa));
}

}  // namespace graphdsl::cpu::detail
GRAPHDSL_IEEE_END
