#pragma once

#include <cstddef>
#include <graphdsl/backends/cpu/names.hpp>
#include <graphdsl/backends/cpu/serial/indexing.hpp>
#include <graphdsl/backends/cpu/threads/workers.hpp>
#include <graphdsl/passes/planning/views.hpp>

// What a kernel's binder is given, and what it returns. Binding happens once, when a program is
// compiled, and leaves a step with nothing to work out while it runs.

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu::detail {

/// Memory whose place may change from one run to the next.
struct Address {
  std::byte* const* base = nullptr;
  Index offset = 0;

  /// Null for a missing term or a gradient that is not wanted.
  template <class T = std::byte>
  [[nodiscard]] T* get() const {
    return reinterpret_cast<T*>(*base + offset);
  }
};

/// Dense, except for the inputs of loops, matmul and attention.
struct Operand {
  Address at;
  DType dtype = DType::f32;
  Shape shape;
  planning::Layout layout{};

  [[nodiscard]] Index bytes() const { return shape.size() * size_of(dtype); }
};

/// What the steps of a program share. The memory is there once all of them are bound.
struct Resources {
  Workers workers;
  std::byte* workspace = nullptr;  ///< One area for all threads, which lasts for one step.
  std::size_t workspace_bytes = 0;
  bool allows_winograd = true;

  void reserve_scratch(std::size_t bytes) {
    const auto whole = static_cast<std::size_t>(whole_pieces(static_cast<Index>(bytes), 64));
    if (whole > workers.scratch_bytes) workers.scratch_bytes = whole;
  }
  void reserve_workspace(std::size_t bytes) {
    if (bytes > workspace_bytes) workspace_bytes = bytes;
  }
};

struct Task {
  const ir::Program& program;
  ir::NodeId node;
  const Operand* inputs;
  int input_count;
  const Operand* outputs;
  int output_count;
  bool relu;  ///< Of a product.
  Resources& resources;

  /// The node's own, or those of the composite that it differentiates.
  template <class Attributes>
  [[nodiscard]] Attributes attributes() const {
    return program.attributes<Attributes>(node, program[node].op == Op::pullback ? 2 : 0);
  }
};

/// Owns a callable that takes `const Resources&`. An empty step has nothing to do.
class Step {
 public:
  Step() = default;
  template <class Run>
    requires(!std::is_same_v<Run, Step>)
  GRAPHDSL_COLD Step(Run run)
      : state_{new Run(static_cast<Run&&>(run))},
        run_{[](void* state, const Resources& resources) {
          (*static_cast<Run*>(state))(resources);
        }},
        destroy_{[](void* state) { delete static_cast<Run*>(state); }} {}
  Step(Step&& other) noexcept : state_{other.state_}, run_{other.run_}, destroy_{other.destroy_} {
    other.state_ = nullptr;
  }
  Step& operator=(Step&& other) noexcept {
    std::swap(state_, other.state_);
    std::swap(run_, other.run_);
    std::swap(destroy_, other.destroy_);
    return *this;
  }
  ~Step() {
    if (state_ != nullptr) destroy_(state_);
  }

  explicit operator bool() const { return state_ != nullptr; }
  void operator()(const Resources& resources) const { run_(state_, resources); }

 private:
  void* state_ = nullptr;
  void (*run_)(void* state, const Resources& resources) = nullptr;
  void (*destroy_)(void* state) = nullptr;
};

using Binder = Step (*)(const Task& task);

/// Calls `body(begin, end)` on parts of [0, count), in threads if `cost` cycles for each repay it.
template <class Body>
void split(const Workers& workers, Index count, Index cost, const Body& body) {
  const Index parts = least(least(count, count * cost >> 15), 4 * Index{workers.threads()});
  const Index tasks = workers.threads() == 1 ? 1 : most(parts, 1);
  workers.each(tasks,
               [&](Index task, int) { body(count * task / tasks, count * (task + 1) / tasks); });
}

}  // namespace graphdsl::cpu::detail
GRAPHDSL_IEEE_END
