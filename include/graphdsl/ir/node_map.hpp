#pragma once

#include <graphdsl/ir/program.hpp>

namespace graphdsl::detail::ir {

/// A number for each of a few nodes, where an array over the whole program would cost too much.
/// Any other index serves as a key too.
class NodeMap {
 public:
  static constexpr int missing = -1;

  constexpr NodeMap() : slots_(8, vacant) {}

  constexpr int operator[](NodeId id) const { return slots_[slot_of(id)].value; }
  constexpr bool contains(NodeId id) const { return (*this)[id] != missing; }

  /// Returns `value`.
  constexpr int set(NodeId id, int value) {
    if (2 * ++used_ > slots_.size()) {
      const Vec<Slot> old = static_cast<Vec<Slot>&&>(slots_);
      slots_.resize(2 * old.size(), vacant);
      for (const Slot& slot : old)
        if (slot.key != missing) slots_[slot_of(slot.key)] = slot;
    }
    slots_[slot_of(id)] = {id, value};
    return value;
  }

 private:
  struct Slot {
    NodeId key;
    int value;
  };
  static constexpr Slot vacant{missing, missing};

  constexpr int slot_of(NodeId id) const {
    const int mask = slots_.size() - 1;
    int at = static_cast<int>(static_cast<std::uint64_t>(id) * 0x9E3779B97F4A7C15U >> 33) & mask;
    while (slots_[at].key != id && slots_[at].key != missing) at = (at + 1) & mask;
    return at;
  }

  Vec<Slot> slots_;
  int used_ = 0;
};

}  // namespace graphdsl::detail::ir
