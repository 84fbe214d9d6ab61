#pragma once

#include <graphdsl/backends/cpu/fixed/code.hpp>
#include <graphdsl/backends/cpu/library.hpp>
#include <graphdsl/backends/cpu/loops/loop.hpp>
#include <graphdsl/backends/cpu/probe.hpp>
#include <graphdsl/backends/cpu/steps/transfers.hpp>
#include <graphdsl/runtime/memory.hpp>
#include <memory>

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu {
namespace detail {

struct Settings {
  int threads;
  Isa isa;
  bool flush_denormals;
  bool winograd;
  Probe* probe;
};

/// Binds the steps of a plan to kernels and to addresses.
class Linker {
 public:
  Linker(const ir::Program& program, const planning::Plan& plan, const Library& library,
         Bodies& bodies, Transfers& transfers)
      : program_{program}, plan_{plan}, library_{library}, bodies_{bodies}, transfers_{transfers} {}

  GRAPHDSL_COLD void link(Probe* probe) {
    const planning::Schedule& schedule = plan_.schedule;
    bodies_.steps.reserve(schedule.steps.size() + program_.outputs.size());
    for (int body = 0; body < program_.bodies.size(); ++body) {
      bodies_.starts.push(bodies_.steps.size());
      const planning::Step* const first = schedule.steps.data() + schedule.bodies[body];
      const planning::Step* const end = schedule.steps.data() + schedule.bodies[body + 1];
      for (const planning::Step* planned = first; planned != end; ++planned) {
        const int slot = plan_.arena.homes[planned->node].slot;
        if (program_[planned->node].op == Op::store && slot != 0)
          bodies_.steps.push(
              transfers_.bind_destination(program_.index(planned->node), bodies_.slots[slot]));
      }
      for (const planning::Step* planned = first; planned != end; ++planned) {
        const Task task = task_of(*planned);
        Step step = bind(*planned, task, plan_.arena.frames[body]);
        if (probe != nullptr) step = probe->watch(std::move(step), task, summary_of(*planned));
        if (step) bodies_.steps.push(std::move(step));
      }
    }
    bodies_.starts.push(bodies_.steps.size());
  }

 private:
  Planned summary_of(const planning::Step& step) const {
    const planning::View* ports = plan_.schedule.ports.data() + step.first_port;
    if (step.kind != planning::Step::loop) return {step.kind, step.node, ports, {}};
    const ir::NodeId last =
        step.outputs > 0 ? ports[step.inputs + step.outputs - 1].node : step.node;
    return {step.kind, last, ports, {plan_.schedule.words.data() + step.detail}};
  }

  GRAPHDSL_COLD Task task_of(const planning::Step& step) {
    operands_.clear();
    for (int i = 0; i < step.inputs + step.outputs; ++i) {
      const PlannedPort port = planned_port(program_, plan_, step.first_port + i);
      operands_.push({bodies_.address_of(port.home), port.dtype, port.shape, port.layout});
    }
    return {program_,
            step.node,
            operands_.data(),
            step.inputs,
            operands_.data() + step.inputs,
            step.outputs,
            step.kind == planning::Step::product && step.detail != 0,
            bodies_.resources};
  }

  GRAPHDSL_COLD Step bind(const planning::Step& step, const Task& task,
                          const planning::BodyMemory& frame) {
    const Op op = program_[step.node].op;
    if (step.kind == planning::Step::loop) {
      if (step.outputs == 0) return {};
      const LoopCode code{plan_.schedule.words.data() + step.detail};
      return Loop{task, code, library_.loop(code, step.detail, bodies_.resources.workers.isa)};
    }
    if (step.kind == planning::Step::result)
      return bind_copy(bodies_.address_of({frame.first_result + step.detail, 0}), task.inputs[0].at,
                       task.inputs[0].bytes());
    if (op == Op::read)
      return bind_copy(task.outputs[0].at, bodies_.address_of({1 + program_.index(step.node), 0}),
                       task.outputs[0].bytes());
    if (op == Op::assign)
      return bind_copy(task.outputs[0].at, task.inputs[0].at, task.inputs[0].bytes());
    if (op == Op::load)
      return transfers_.bind_load(task, bodies_.slots[plan_.arena.homes[step.node].slot]);
    if (op == Op::store) return transfers_.bind_store(task);
    if (op == Op::check) return bind_check(task);
    if (ir::is_control_flow(op)) return library_.control(task, plan_.arena, bodies_);
    if (straight::is_code(program_, step.node)) return library_.straight(task);
    const KernelKey key = key_of(program_, step.node);
    if (const Binder binder = library_.kernel(key)) return binder(task);
    graphdsl::detail::throw_error<UnsupportedError>(
        {"the cpu executor has no ", name_of(key.op), " for ", key.dtype,
         graphdsl::detail::where(program_[step.node].site())});
  }

  const ir::Program& program_;
  const planning::Plan& plan_;
  const Library& library_;
  Bodies& bodies_;
  Transfers& transfers_;
  List<Operand> operands_;
};

}  // namespace detail

/// A program that is ready to run, with its threads and all the memory that it will need.
class Executable {
 public:
  GRAPHDSL_COLD Executable(const ir::Program& program, const detail::planning::Plan& plan,
                           const detail::Library& library, const detail::Settings& settings)
      : state_{new State{program, settings.threads, settings.flush_denormals}} {
    detail::Bodies& bodies = state_->bodies;
    bodies.resources.workers = {settings.isa, settings.threads > 1 ? &state_->pool : nullptr};
    bodies.resources.allows_winograd = settings.winograd;
    bodies.slots.resize(plan.arena.slot_count());
    detail::Linker{program, plan, library, bodies, state_->transfers}.link(settings.probe);
    allocate(program, plan);
  }

  /// For fixed code, which stays on the caller's thread.
  GRAPHDSL_COLD Executable(const ir::Program& program, detail::fixed::Entry entry, i64 room_bytes,
                           const detail::Settings& settings)
      : state_{new State{program, 1, settings.flush_denormals}} {
    state_->entry = entry;
    state_->bodies.slots.resize(1 + program.variables.size());
    reserve(room_bytes, room_bytes);
  }

  /// Keeps the program that it was made from, for the messages of failed checks.
  void own(std::shared_ptr<ir::Program> program) {
    program->data = {};
    state_->rewritten = std::move(program);
  }

  /// The variable lives at `memory` from now on.
  void attach(int variable, void* memory) {
    state_->bodies.slots[1 + variable] = static_cast<std::byte*>(memory);
  }

  void run(const Streams& streams) {
    const detail::DenormalMode mode{state_->flush_denormals};
    if (state_->entry != nullptr) return run_code(streams);
    state_->transfers.start(streams);
    state_->bodies.run(0);
  }

 private:
  /// Steps point into this, so it stays where it is when an Executable moves.
  struct State {
    GRAPHDSL_COLD State(const ir::Program& source, int threads, bool flushes)
        : program{source}, pool{threads}, flush_denormals{flushes}, transfers{source} {}
    State(const State&) = delete;
    State& operator=(const State&) = delete;
    GRAPHDSL_COLD ~State() = default;

    const ir::Program& program;
    detail::fixed::Entry entry = nullptr;  ///< If it is set, there are no steps.
    detail::ThreadPool pool;
    bool flush_denormals;
    detail::Bodies bodies;
    detail::Transfers transfers;
    graphdsl::detail::Bytes memory;
    std::shared_ptr<const ir::Program> rewritten;
  };

  void run_code(const Streams& streams) const {
    detail::fixed::Fault fault;
    state_->entry(state_->memory.get(), state_->bodies.slots.data() + 1, streams.inputs,
                  streams.outputs, &fault);
    if (fault.node != 0) fail_check(state_->program, fault.node, fault.value);
  }

  GRAPHDSL_COLD void reserve(i64 bytes, i64 arena_bytes) {
    state_->memory = graphdsl::detail::allocate_bytes(static_cast<std::size_t>(bytes));
    if (state_->memory == nullptr)
      graphdsl::detail::throw_error<Error>(
          {"the cpu executor cannot allocate ", bytes,
           " bytes for this program, whose arena alone is ", arena_bytes,
           " bytes; try a smaller batch, accumulation or recomputation"});
  }

  /// The arena, the constants, the workspace and the threads' scratch are one block.
  GRAPHDSL_COLD void allocate(const ir::Program& program, const detail::planning::Plan& plan) {
    using detail::planning::aligned;
    detail::Bodies& bodies = state_->bodies;
    detail::Resources& resources = bodies.resources;
    const auto is_constant = [&](ir::NodeId id) {
      return program[id].op == ir::Op::constant && plan.arena.homes[id].slot != 0;
    };
    const i64 workspace = aligned(static_cast<i64>(resources.workspace_bytes));
    i64 bytes = plan.arena_bytes() + workspace +
                static_cast<i64>(resources.workers.scratch_bytes) * resources.workers.threads();
    for (ir::NodeId id = 0; id < program.nodes.size(); ++id)
      if (is_constant(id)) bytes += aligned(program.type(id).bytes());

    reserve(bytes, plan.arena_bytes());

    std::byte* next = state_->memory.get();
    bodies.slots[plan.arena.frames[0].slot] = next;
    next += plan.arena_bytes();
    for (ir::NodeId id = 0; id < program.nodes.size(); ++id) {
      if (!is_constant(id)) continue;
      const auto* data = reinterpret_cast<const std::byte*>(program.data.data()) +
                         program.attributes<ir::Data>(id).offset;
      detail::move_bytes(next, data, program.type(id).bytes());
      bodies.slots[plan.arena.homes[id].slot] = next;
      next += aligned(program.type(id).bytes());
    }
    resources.workspace = next;
    resources.workers.scratch = next + workspace;
  }

  std::unique_ptr<State> state_;
};

}  // namespace graphdsl::cpu
GRAPHDSL_IEEE_END
