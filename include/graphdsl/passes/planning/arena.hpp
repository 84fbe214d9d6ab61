#pragma once

#include <graphdsl/core/math.hpp>
#include <graphdsl/passes/planning/liveness.hpp>

// Memory is a table of pointers, called slots, so that one plan serves every run and every call:
//
//     null | variables | body 0: its room, parameters, results, constants and streams | next body
//
// A body's temporaries lie at fixed offsets in its room, and reuse those of dead ones. The room of
// a callee is one such temporary of its caller, so a program's whole arena is the room of body 0.
namespace graphdsl::detail::planning {

inline constexpr i64 alignment = 64;

constexpr i64 aligned(i64 bytes) { return (bytes + alignment - 1) / alignment * alignment; }

/// An address: a slot in the executor's table of pointers, and bytes past what that points to.
/// Slot 0 is null, and slot 1 + i is variable i. Constants, loads and stores each have their own.
struct Home {
  int slot;
  i64 offset;
};

/// A body's memory. Whoever runs the body points its slots: at `bytes` of room, and at the
/// parameters and the places for the results.
struct BodyMemory {
  int slot;
  int first_parameter;
  int first_result;
  int end_slot;  ///< Past all slots that it and its callees use.
  i64 bytes;
};

struct Arena {
  /// For each node that owns memory. A control-flow node has its callee's frame, after spare room
  /// for what a loop carries. A store has the slot that its value is computed into, if there is
  /// one.
  Vec<Home> homes;
  Vec<BodyMemory> frames;

  constexpr int slot_count() const {
    int count = 0;
    for (const BodyMemory& frame : frames) count = frame.end_slot > count ? frame.end_slot : count;
    return count;
  }
};

/// Hands out offsets by best fit.
class Allocator {
 public:
  constexpr i64 take(i64 bytes) {
    Hole* holes = holes_.data();
    const int count = holes_.size();
    int best = -1;
    for (int i = 0; i < count; ++i)
      best = holes[i].bytes >= bytes && (best < 0 || holes[i].bytes < holes[best].bytes) ? i : best;
    if (top_ > beyond_any_memory) return 0;
    if (best < 0) {
      top_ += bytes;
      peak_ = top_ > peak_ ? top_ : peak_;
      return top_ - bytes;
    }
    const i64 offset = holes[best].offset;
    holes[best].offset += bytes;
    holes[best].bytes -= bytes;
    if (holes[best].bytes == 0) holes[best] = holes_.pop();
    return offset;
  }

  constexpr void give_back(i64 offset, i64 bytes) {
    if (bytes == 0) return;
    Hole* holes = holes_.data();
    for (int i = holes_.size() - 1; i >= 0; --i) {
      if (holes[i].offset + holes[i].bytes != offset && holes[i].offset != offset + bytes) continue;
      offset = holes[i].offset < offset ? holes[i].offset : offset;
      bytes += holes[i].bytes;
      holes[i] = holes_.pop();
    }
    if (offset + bytes == top_) {
      top_ = offset;
    } else if (holes_.size() < max_holes) {
      holes_.push({offset, bytes});
    } else {
      Hole* least = holes;
      for (Hole& hole : holes_) least = hole.bytes < least->bytes ? &hole : least;
      if (least->bytes < bytes) *least = {offset, bytes};
    }
  }

  constexpr i64 peak() const { return peak_; }

 private:
  struct Hole {
    i64 offset;
    i64 bytes;
  };

  // Forgetting the smallest holes beyond this many keeps planning linear.
  static constexpr int max_holes = 256;
  // A plan that has passed this cannot run, and stops growing before it overflows.
  static constexpr i64 beyond_any_memory = i64{1} << 59;

  Vec<Hole> holes_;
  i64 top_ = 0;
  i64 peak_ = 0;
};

/// Gives every tensor an address.
class ArenaPlanner {
 public:
  constexpr ArenaPlanner(const ir::Program& program, const Schedule& schedule,
                         const Liveness& liveness)
      : program_{program}, schedule_{schedule}, lives_{liveness.of_node.data()} {}

  constexpr Arena run() && {
    out_.homes.resize(program_.nodes.size());
    homes_ = out_.homes.data();
    owned_storage_.resize(program_.nodes.size());
    owned_ = owned_storage_.data();
    for (const TensorType& type : program_.types) bytes_of_type_.push(type.bytes());
    bytes_ = bytes_of_type_.data();
    stores_.resize(program_.outputs.size());
    for (const Step& step : schedule_.steps)
      if (step.kind == Step::kernel && nodes_[step.node].op == Op::store)
        ++stores_[program_.index(step.node)];
    out_.frames.resize(program_.bodies.size());
    slots_ = 1 + program_.variables.size();
    for (int body = 0; body < program_.bodies.size(); ++body) plan(body);

    return static_cast<Arena&&>(out_);
  }

 private:
  constexpr i64 plan(int body) {
    BodyMemory& frame = out_.frames[body];
    if (frame.slot != 0) return frame.bytes;
    const ir::Body& source = program_.bodies[body];
    frame.slot = slots_++;
    frame.first_parameter = slots_;
    for (const NodeId id : source.parameters) homes_[id].slot = slots_++;
    frame.first_result = slots_;
    slots_ += source.results.size();
    const int first = schedule_.bodies[body];
    const int end = schedule_.bodies[body + 1];
    for (int at = first; at < end; ++at) find_outside_homes(steps_[at], frame);

    Allocator memory;
    for (int at = first; at < end; ++at) {
      const Step& step = steps_[at];
      const View* ports = ports_ + step.first_port;
      const int count = step.inputs + step.outputs;
      for (int i = step.inputs; i < count; ++i)
        if (ports[i].root != 0 && homes_[ports[i].root].slot == 0)
          place(ports[i].root, at, frame.slot, memory);
      if (step.kind == Step::kernel && ir::is_control_flow(nodes_[step.node].op)) {
        const i64 room = room_for(step.node);
        homes_[step.node] = {frame.slot, memory.take(room)};
        memory.give_back(homes_[step.node].offset, room);
      }
      for (int i = 0; i < count; ++i)
        if (const NodeId root = ports[i].root; owned_[root] != 0 && lives_[root].last_use == at) {
          memory.give_back(homes_[root].offset, owned_[root]);
          owned_[root] = 0;
        }
    }
    frame.end_slot = slots_;
    return frame.bytes = memory.peak();
  }

  /// Finds the homes that lie outside the frame.
  constexpr void find_outside_homes(const Step& step, const BodyMemory& frame) {
    const View* ports = ports_ + step.first_port;
    for (int i = 0; i < step.inputs + step.outputs; ++i) {
      const NodeId root = ports[i].root;
      const Op op = nodes_[root].op;
      if (homes_[root].slot == 0)
        homes_[root].slot = op == Op::assign                       ? 1 + program_.index(root)
                            : op == Op::constant || op == Op::load ? slots_++
                                                                   : lives_[root].variable;
    }
    const bool stores = step.kind == Step::kernel && nodes_[step.node].op == Op::store &&
                        stores_[program_.index(step.node)] == 1;
    if (!stores && step.kind != Step::result) return;
    const NodeId root = ports[0].root;
    if (homes_[root].slot != 0 || bytes_[nodes_[root].type] != bytes_[nodes_[ports[0].node].type])
      return;
    homes_[root].slot =
        stores ? homes_[step.node].slot = slots_++ : frame.first_result + step.detail;
  }

  constexpr void place(NodeId id, int at, int slot, Allocator& memory) {
    const Step& step = steps_[at];
    const i64 bytes = bytes_[nodes_[id].type];
    const bool reuses = program_.options.in_place && !ir::is_reduction(nodes_[id].op) &&
                        (step.kind != Step::kernel || !ir::is_control_flow(nodes_[step.node].op));
    // The newest operand is the likeliest to be in the cache of just the core that writes it.
    NodeId donor = 0;
    for (int i = 0; reuses && i < step.inputs; ++i) {
      const NodeId root = ports_[step.first_port + i].root;
      if (root > donor && owned_[root] != 0 && lives_[root].last_use == at &&
          bytes_[nodes_[root].type] == bytes && can_overwrite(program_, step, ports_, root))
        donor = root;
    }
    if (donor != 0) {
      homes_[id] = homes_[donor];
      owned_[id] = owned_[donor];
      owned_[donor] = 0;
      return;
    }
    owned_[id] = aligned(bytes);
    homes_[id] = {slot, memory.take(owned_[id])};
  }

  constexpr i64 room_for(NodeId id) {
    const auto [one, other] = callees_of(program_, id);
    const i64 first = plan(static_cast<int>(one));
    const i64 second = plan(static_cast<int>(other));
    i64 room = first > second ? first : second;
    if (is_loop(nodes_[id].op))
      for (int i = 0; i < program_.attributes<ir::Loop>(id).carried; ++i)
        room += aligned(bytes_[nodes_[id + 1 + i].type]);
    return room;
  }

  const ir::Program& program_;
  const Schedule& schedule_;
  const Life* lives_;
  const ir::Node* nodes_ = program_.nodes.items;
  const Step* steps_ = schedule_.steps.data();
  const View* ports_ = schedule_.ports.data();
  Arena out_;
  int slots_ = 0;
  Home* homes_ = nullptr;
  Vec<i64> owned_storage_;
  i64* owned_ = nullptr;  // The bytes of the frame that each node holds at this point.
  Vec<i64> bytes_of_type_;
  const i64* bytes_ = nullptr;
  Vec<int> stores_;  // How many nodes store to each output.
};

constexpr Arena plan_arena(const ir::Program& program, const Schedule& schedule,
                           const Liveness& liveness) {
  return ArenaPlanner{program, schedule, liveness}.run();
}

}  // namespace graphdsl::detail::planning
