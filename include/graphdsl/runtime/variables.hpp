#pragma once

#include <cmath>
#include <graphdsl/core/random.hpp>
#include <graphdsl/ir/program.hpp>
#include <graphdsl/runtime/host_tensor.hpp>
#include <numbers>

// A variable's value on the host, and where it starts from.
namespace graphdsl::detail {

struct Cell {
  HostTensor value;
  bool is_set = false;        ///< False for `init::required`, until it is given a value.
  std::uint64_t version = 1;  ///< Counts changes, so that executables know when to look again.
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
