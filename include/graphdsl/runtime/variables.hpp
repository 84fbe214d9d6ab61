#pragma once

#include <graphdsl/core/prebuilt.hpp>
#include <graphdsl/runtime/initial_values.hpp>
#include <utility>

// Variables' values on the host.
namespace graphdsl::detail {

struct Cell {
  HostTensor value;
  Init init;
  RandomDraw numbers;
  bool is_set = true;         ///< False for `init::required`, until it is given a value.
  bool is_drawn = true;       ///< Drawing waits for the first use, since a load may come before it.
  std::uint64_t version = 1;  ///< Counts changes, so that executables know when to look again.

  void draw() {
    if (!std::exchange(is_drawn, true)) prebuilt<draw_initial_value>()(init, numbers, value);
  }
};

GRAPHDSL_COLD inline Cell first_cell(const ir::Program& program, const ir::Variable& variable,
                                     std::uint64_t seed) {
  const Init& init = variable.init;
  const RandomDraw numbers = numbers_for(seed, hash_of(program.text(variable.name)));
  const bool is_random = init.kind == Init::normal || init.kind == Init::uniform;
  return {fixed_initial_value(program, variable, seed), init, numbers, init.kind != Init::required,
          !is_random};
}

/// Cells by name. It is a hash table by hand because std::map is slow to compile.
class Cells {
 public:
  Cells() = default;
  Cells(const Cells&) = delete;
  Cells& operator=(const Cells&) = delete;

  GRAPHDSL_COLD ~Cells() {
    for (const Entry* entry : entries_) delete entry;
  }

  /// Null if there is none.
  GRAPHDSL_COLD Cell* find(std::string_view name) {
    Entry* entry = bucket_of(name);
    while (entry != nullptr && entry->name.view() != name) entry = entry->next;
    return entry != nullptr ? &entry->cell : nullptr;
  }

  GRAPHDSL_COLD Cell* add(std::string_view name, Cell cell) {
    if (entries_.size() == buckets_.size()) {
      buckets_ = Vec<Entry*>::of_size(4 * entries_.size());
      for (Entry* entry : entries_) link(entry);
    }
    entries_.push(new Entry{message(name), std::move(cell), nullptr});
    link(entries_.back());
    return &entries_.back()->cell;
  }

 private:
  struct Entry {
    Text name;
    Cell cell;
    Entry* next;
  };

  Entry*& bucket_of(std::string_view name) {
    return buckets_[static_cast<int>(hash_of(name) % static_cast<unsigned>(buckets_.size()))];
  }

  void link(Entry* entry) { entry->next = std::exchange(bucket_of(entry->name), entry); }

  Vec<Entry*> entries_;
  Vec<Entry*> buckets_ = Vec<Entry*>::of_size(16);
};

}  // namespace graphdsl::detail
