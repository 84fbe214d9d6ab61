#pragma once

#include <graphdsl/backends/cpu/fixed/kernels.hpp>

// Fixed code: a whole plan as one function, in which every size and offset is a constant. It needs
// no threads and no heap.

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu::detail::fixed {

/// The `check` that failed and the value that it met, or node 0.
struct Fault {
  ir::NodeId node = 0;
  i64 value = 0;
};

/// One pass through a program. `room` is aligned, and holds the arena and then the workspace.
using Entry = void (*)(std::byte* room, std::byte* const* variables, const void* const* inputs,
                       void* const* outputs, Fault* fault);

/// Takes a kernel's addresses one by one, so that a call passes them in registers.
template <class Kernel>
struct WithAddresses {
  template <class Tag, class... Addresses>
  GRAPHDSL_FLATTENED static void run(std::byte* workspace, Addresses... addresses) {
    std::byte* const at[] = {addresses...};
    Kernel::template run<Tag>(at, workspace);
  }
};

template <Index Size>
struct ConstantBytes {
  alignas(Size < 64 ? 8 : planning::alignment) unsigned char bytes[most(Size, 1)]{};

  constexpr explicit ConstantBytes(const unsigned char* from) {
    graphdsl::detail::copy_elements(from, Size, bytes);
  }
};

/// An aligned copy of part of a program's data. The rest of the program need not be in the binary.
template <const ir::Program& P, Index Offset, Index Size>
inline constexpr ConstantBytes<Size> data_of{P.data.data() + Offset};

/// How many nodes run each body.
constexpr int callers_of(const ir::Program& program, int body) {
  int count = 0;
  for (ir::NodeId id = 1; id < program.nodes.size(); ++id) {
    if (!is_control_flow(program.nodes.items[id].op)) continue;
    const auto [one, other] = planning::callees_of(program, id);
    count += (one == body) + (program[id].op == Op::cond && other == body);
  }
  return count;
}

/// Whether a step may write memory that the one before it has read as another dtype.
constexpr bool may_change_dtype(const ir::Program& program, const planning::Plan& plan, int at) {
  const planning::Step& step = plan.schedule.steps[at];
  if (plan.schedule.bodies.find(at) >= 0) return true;
  const planning::Step& before = plan.schedule.steps[at - 1];
  if (is_control_flow(program[before.node].op)) return true;
  unsigned dtypes = 0;
  for (int port = before.first_port; port < step.first_port + step.inputs + step.outputs; ++port)
    if (plan.schedule.ports[port].node != 0)
      dtypes |= 1U << static_cast<unsigned>(planned_port(program, plan, port).dtype);
  return !std::has_single_bit(dtypes);
}

/// The aligned room that the first `count` values take.
constexpr Index room_before(const Index* bytes, int count) {
  Index room = 0;
  for (int i = 0; i < count; ++i) room += planning::aligned(bytes[i]);
  return room;
}

template <const ir::Program& P>
class Code {
  static constexpr const planning::Plan& plan = planning::plan_of<P>;
  static constexpr int step_count = plan.schedule.steps.size();
  static constexpr int variable_count = P.variables.size();
  static constexpr int input_count = P.inputs.size();
  static constexpr int output_count = P.outputs.size();

  template <int At>
  static constexpr Index workspace_at() {
    if constexpr (computes(P, plan.schedule.steps[At])) {
      return KernelAt<P, At>::workspace_bytes;
    } else {
      return 0;
    }
  }
  template <int... At>
  static constexpr Index greatest_workspace(std::integer_sequence<int, At...>) {
    Index greatest = 0;
    for (const Index bytes : {Index{0}, workspace_at<At>()...}) greatest = most(greatest, bytes);
    return greatest;
  }

 public:
  static constexpr Index arena_bytes = plan.arena_bytes();
  static constexpr Index room_bytes =
      arena_bytes + greatest_workspace(std::make_integer_sequence<int, step_count>{});

  template <class Tag>
  GRAPHDSL_FLATTENED static void run(std::byte* room, std::byte* const* variables,
                                     [[maybe_unused]] const void* const* inputs,
                                     [[maybe_unused]] void* const* outputs, Fault* fault) {
    Frame frame;
    frame.variables = variables;
    frame.slots[main_slot] = room;
    frame.workspace = room + arena_bytes;
    frame.fault = fault;
    GRAPHDSL_UNROLLED
    for (int i = 0; i < input_count; ++i)
      frame.inputs[i] = static_cast<std::byte*>(const_cast<void*>(inputs[i]));
    GRAPHDSL_UNROLLED
    for (int i = 0; i < output_count; ++i) frame.outputs[i] = static_cast<std::byte*>(outputs[i]);
    run_body<Tag, 0>(frame);
  }

 private:
  static constexpr int main_slot = plan.arena.frames[0].slot;

  /// The plan's table of pointers, and where each stream has got to. Every index is a constant, so
  /// the compiler keeps these as it keeps local variables.
  struct Frame {
    std::byte* slots[plan.arena.slot_count()];
    std::byte* inputs[input_count + 1];
    std::byte* outputs[output_count + 1];
    std::byte* const* variables;
    std::byte* workspace;
    Fault* fault;
  };

  template <int Port>
  static constexpr PlannedPort port = planned_port(P, plan, Port);

  template <int Port>
  GRAPHDSL_FLATTENED static std::byte* address([[maybe_unused]] const Frame& frame) {
    constexpr ir::NodeId root = plan.schedule.ports[Port].root;
    constexpr planning::Home home = port<Port>.home;
    if constexpr (home.slot == 0) {
      return nullptr;
    } else if constexpr (P[root].op == Op::constant) {
      const auto& data =
          data_of<P, P.template attributes<ir::Data>(root).offset, P.type(root).bytes()>;
      return reinterpret_cast<std::byte*>(const_cast<unsigned char*>(data.bytes)) + home.offset;
    } else if constexpr (home.slot <= variable_count) {
      return frame.variables[home.slot - 1] + home.offset;
    } else {
      return frame.slots[home.slot] + home.offset;
    }
  }

  template <Index Bytes>
  GRAPHDSL_FLATTENED static void copy([[maybe_unused]] std::byte* to,
                                      [[maybe_unused]] const std::byte* from) {
    if constexpr (Bytes > 0)
      if (to != from) __builtin_memcpy(to, from, Bytes);
  }

  /// All of these are false after a failed check.
  template <class Tag, int Body>
  GRAPHDSL_FLATTENED static bool run_body(Frame& frame) {
    constexpr int first = plan.schedule.bodies[Body];
    constexpr int count = plan.schedule.bodies[Body + 1] - first;
    return run_steps<Tag, first>(frame, std::make_integer_sequence<int, count>{});
  }

  template <class Tag, int First, int... I>
  GRAPHDSL_FLATTENED static bool run_steps([[maybe_unused]] Frame& frame,
                                           std::integer_sequence<int, I...>) {
    bool passes = true;
    // Clang limits the length of a fold.
    [[maybe_unused]] const bool aimed[] = {true, (aim<First + I>(frame), true)...};
    [[maybe_unused]] const bool done[] = {true,
                                          (passes = passes && run_step<Tag, First + I>(frame))...};
    return passes;
  }

  /// An output that one node stores is computed in its place.
  template <int At>
  GRAPHDSL_FLATTENED static void aim([[maybe_unused]] Frame& frame) {
    constexpr ir::NodeId id = plan.schedule.steps[At].node;
    if constexpr (P[id].op == Op::store && plan.arena.homes[id].slot != 0) {
      constexpr int slot = plan.arena.homes[id].slot;
      constexpr int output = P.index(id);
      frame.slots[slot] = frame.outputs[output];
    }
  }

  template <class Tag, int At>
  GRAPHDSL_FLATTENED static bool run_step(Frame& frame) {
    constexpr planning::Step step = plan.schedule.steps[At];
    constexpr Op op = step.kind == planning::Step::kernel ? P[step.node].op : Op::invalid;
    using Ports = std::make_integer_sequence<int, step.inputs + step.outputs>;
#if defined(__clang__)
    // The arena is reused, and Clang would move a load past a store of another type.
    if constexpr (may_change_dtype(P, plan, At)) asm volatile("" : : : "memory");
#endif
    if constexpr (computes(P, step)) {
      compute<Tag, KernelAt<P, At>, step.first_port>(frame, Ports{});
    } else if constexpr (op == Op::check) {
      return check<step.node, step.first_port>(frame);
    } else if constexpr (is_control_flow(op)) {
      return Control<At>::template run<Tag>(frame);
    } else if constexpr (step.kind != planning::Step::loop) {
      transfer<At>(frame);
    }
    return true;
  }

  template <class Tag, class Kernel, int First, int... I>
  GRAPHDSL_FLATTENED static void compute(const Frame& frame, std::integer_sequence<int, I...>) {
    call<Tag, WithAddresses<Kernel>, Kernel::cost>(frame.workspace, address<First + I>(frame)...);
  }

  template <int At>
  GRAPHDSL_FLATTENED static void transfer(Frame& frame) {
    constexpr planning::Step step = plan.schedule.steps[At];
    constexpr Op op = P[step.node].op;
    constexpr int first = step.first_port;
    constexpr Index bytes = port<first>.bytes();
    if constexpr (step.kind == planning::Step::result) {
      constexpr int slot = plan.arena.frames[P[step.node].body].first_result + step.detail;
      copy<bytes>(frame.slots[slot], address<first>(frame));
    } else if constexpr (constexpr int index = P.index(step.node); op == Op::read) {
      copy<bytes>(address<first>(frame), frame.variables[index]);
    } else if constexpr (op == Op::assign) {
      copy<bytes>(frame.variables[index], address<first>(frame));
    } else if constexpr (op == Op::load) {
      constexpr int slot = port<first>.home.slot;
      frame.slots[slot] = frame.inputs[index];
      frame.inputs[index] += bytes;
    } else {
      copy<bytes>(frame.outputs[index], address<first>(frame));
      frame.outputs[index] += bytes;
    }
  }

  template <ir::NodeId Id, int Port>
  GRAPHDSL_FLATTENED static bool check(const Frame& frame) {
    constexpr auto rule = P.template attributes<ir::Check>(Id);
    constexpr Index count = port<Port>.shape.size();
    const auto* values = reinterpret_cast<const graphdsl::detail::ElementOf<port<Port>.dtype>*>(
        address<Port>(frame));
    for (Index i = 0; i < count; ++i) {
      const auto value = graphdsl::detail::convert<i64>(values[i]);
      if (rule.accepts(value)) continue;
      *frame.fault = {Id, value};
      return false;
    }
    return true;
  }

  template <int Body>
  struct SharedBody {
    template <class Tag>
    GRAPHDSL_FLATTENED static void run(Frame* frame) {
      run_body<Tag, Body>(*frame);
    }
  };

  template <class Tag, int Body>
  GRAPHDSL_FLATTENED static bool enter(Frame& frame) {
    if constexpr (callers_of(P, Body) == 1) {
      return run_body<Tag, Body>(frame);
    } else {
      Tag::template run<SharedBody<Body>>(&frame);
      return frame.fault->node == 0;
    }
  }

  template <
      int At,
      class Arguments = std::make_integer_sequence<
          int, plan.schedule.steps[At].inputs - (P[plan.schedule.steps[At].node].op == Op::cond)>,
      class Results = std::make_integer_sequence<int, plan.schedule.steps[At].outputs>>
  class Control;

  /// A call is a loop of one turn that carries and slices nothing, and a cond chooses between two.
  template <int At, int... A, int... R>
  class Control<At, std::integer_sequence<int, A...>, std::integer_sequence<int, R...>> {
    static constexpr planning::Step step = plan.schedule.steps[At];
    static constexpr Op op = P[step.node].op;
    static constexpr ir::Branches callees = planning::callees_of(P, step.node);
    static constexpr ir::Loop loop =
        is_loop(op) ? P.template attributes<ir::Loop>(step.node) : ir::Loop{0, 1, 0, 0, 0};
    static constexpr int argument = step.first_port + (op == Op::cond);
    static constexpr int result = step.first_port + step.inputs;
    static constexpr Index turns = most(loop.count, 1);
    // One spare entry each, since an array cannot be empty.
    static constexpr Index argument_strides[] = {
        (A >= loop.carried && A < loop.carried + loop.sliced ? port<argument + A>.bytes() / turns
                                                             : 0)...,
        0};
    static constexpr Index result_strides[] = {
        (R < loop.carried ? 0 : port<result + R>.bytes() / turns)..., 0};
    static constexpr Index carried_bytes[] = {(R < loop.carried ? port<result + R>.bytes() : 0)...,
                                              0};

   public:
    template <class Tag>
    GRAPHDSL_FLATTENED static bool run(Frame& frame) {
      if constexpr (op == Op::cond) {
        if (*address<step.first_port>(frame) == std::byte{0})
          return repeat<Tag, callees.if_false>(frame);
      }
      return repeat<Tag, callees.if_true>(frame);
    }

   private:
    /// What is carried waits in spare room during a turn, and is made anew where the result is. If
    /// it is small, both are local variables.
    template <class Tag, int Body>
    GRAPHDSL_FLATTENED static bool repeat(Frame& frame) {
      constexpr planning::BodyMemory callee = plan.arena.frames[Body];
      constexpr planning::Home home = plan.arena.homes[step.node];
      constexpr Index spare_bytes = room_before(carried_bytes, sizeof...(R));
      constexpr bool is_local = has_vectors && spare_bytes > 0 && spare_bytes <= 512;
      [[maybe_unused]] static constexpr Index places[] = {room_before(carried_bytes, R)..., 0};
      alignas(16) std::byte local[2][is_local ? spare_bytes : 1];
      std::byte* const room = frame.slots[home.slot] + home.offset;
      std::byte* const spare = is_local ? local[0] : room;
      [[maybe_unused]] std::byte* const from[] = {
          (A < loop.carried ? spare + places[least(A, loop.carried)]
                            : address<argument + A>(frame))...,
          nullptr};
      [[maybe_unused]] std::byte* const to[] = {
          (R < loop.carried && is_local ? local[1] + places[R] : address<result + R>(frame))...,
          nullptr};
      (..., carry<least(A, loop.carried)>(from[A], address<argument + A>(frame)));
      for (Index turn = 0; turn != loop.count; ++turn) {
        if (op == Op::while_loop && *spare == std::byte{0}) break;
        [[maybe_unused]] const Index position = loop.reversed != 0 ? loop.count - 1 - turn : turn;
        (..., (frame.slots[callee.first_parameter + A] = from[A] + position * argument_strides[A]));
        (..., (frame.slots[callee.first_result + R] = to[R] + position * result_strides[R]));
        frame.slots[callee.slot] = room + spare_bytes;
        if (!enter<Tag, Body>(frame)) return false;
        (..., carry<R>(spare + places[R], to[R]));
      }
      (..., carry<R>(address<result + R>(frame), spare + places[R]));
      return true;
    }

    template <int Value>
    GRAPHDSL_FLATTENED static void carry([[maybe_unused]] std::byte* to,
                                         [[maybe_unused]] const std::byte* from) {
      if constexpr (carried_bytes[Value] > 0) __builtin_memcpy(to, from, carried_bytes[Value]);
    }
  };
};

/// Whether some step would fill the vectors of AVX-512, or its 32 registers.
constexpr bool is_wide(const ir::Program& program, const planning::Plan& plan) {
  for (const planning::Step& step : plan.schedule.steps) {
    if (!computes(program, step)) continue;
    if (straight::is_code(program, step.node)) {
      if (program.attributes<straight::Header>(step.node).is_wide()) return true;
      continue;
    }
    const ir::NodeId last =
        plan.schedule.ports[step.first_port + step.inputs + step.outputs - 1].node;
    const Index bytes = most(program.type(step.node).bytes(), program.type(last).bytes());
    if (step.kind == planning::Step::product || bytes >= 128) return true;
  }
  return false;
}

/// The program as a function, for `isa` or for what the compiler's flags ask anyway.
template <const ir::Program& P>
Entry entry_for([[maybe_unused]] Isa isa) {
  return least_kernel_for<Code<P>, is_wide(P, planning::plan_of<P>), std::byte*, std::byte* const*,
                          const void* const*, void* const*, Fault*>(isa);
}

}  // namespace graphdsl::cpu::detail::fixed
GRAPHDSL_IEEE_END
