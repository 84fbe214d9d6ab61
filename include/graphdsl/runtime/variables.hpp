#pragma once

#include <cmath>
#include <graphdsl/core/random.hpp>
#include <graphdsl/ir/program.hpp>
#include <graphdsl/runtime/host_tensor.hpp>
#include <numbers>
#include <utility>

// A variable's value on the host, and where it starts from.
namespace graphdsl::detail {

struct Cell {
  HostTensor value;
  bool is_set = false;        ///< False for `init::required`, until it is given a value.
  std::uint64_t version = 1;  ///< Counts changes, so that executables know when to look again.
};

/// Cells by name. It is a hash table by hand because std::map is slow to compile.
class Cells {
 public:
  Cells() = default;
  Cells(const Cells&) = delete;
  Cells& operator=(const Cells&) = delete;
  GRAPHDSL_COLD ~Cells() {
    for (Entry*& first : buckets_)
      while (first != nullptr) delete std::exchange(first, first->next);
  }

  /// Null if there is none.
  GRAPHDSL_COLD Cell* find(std::string_view name) {
    Entry* entry = bucket_of(name);
    while (entry != nullptr && entry->name.view() != name) entry = entry->next;
    return entry != nullptr ? &entry->cell : nullptr;
  }

  GRAPHDSL_COLD Cell* add(std::string_view name, HostTensor value, bool is_set) {
    Entry*& first = bucket_of(name);
    first = new Entry{message(name), {std::move(value), is_set}, first};
    return &first->cell;
  }

 private:
  struct Entry {
    Text name;
    Cell cell;
    Entry* next;
  };

  Entry*& bucket_of(std::string_view name) { return buckets_[hash_of(name) % bucket_count]; }

  static constexpr unsigned bucket_count = 1021;
  Entry* buckets_[bucket_count]{};
};

inline i32 folded_seed(std::uint64_t seed) {
  auto high = static_cast<std::uint32_t>(seed >> 32);
  scramble(high);
  return static_cast<i32>(static_cast<std::uint32_t>(seed) ^ high);
}

/// Element `i` of a variable that starts as a number or a random draw.
inline f64 initial_element(const Init& init, const RandomDraw& draw, i64 i) {
  const auto open_unit = [&](i64 index) { return (draw.bits(index) + 0.5) * 0x1p-32; };
  if (init.kind == Init::full) return init.a;
  if (init.kind == Init::uniform) return init.a + (init.b - init.a) * open_unit(i);
  const f64 radius = std::sqrt(-2 * std::log(open_unit(2 * i)));
  return init.a + init.b * radius * std::cos(2 * std::numbers::pi * open_unit(2 * i + 1));
}

/// Draws depend on the seed and the name alone, so a weight starts the same in any program.
inline HostTensor initial_value(const ir::Program& program, const ir::Variable& variable,
                                std::uint64_t seed) {
  const TensorType& type = program.types[variable.type];
  const Init& init = variable.init;
  if (init.kind == Init::data) return {type, program.data.data() + init.where};
  if (init.kind == Init::seed) return {{2}, {folded_seed(seed), 0}};
  HostTensor value{type};
  if (init.kind == Init::required || (init.kind == Init::full && init.a == 0)) return value;
  // The complement keeps these draws apart from those of the program.
  const RandomDraw draw{~folded_seed(seed), static_cast<i32>(hash_of(program.text(variable.name)))};
  for (i64 i = 0, size = value.size(); i < size; ++i) value.set(i, initial_element(init, draw, i));
  return value;
}

}  // namespace graphdsl::detail
