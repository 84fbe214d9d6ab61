// Each seed is a program to compile, so there are few. -DFIRST_SEED=n tries others.
#include <function/agreement.hpp>

#ifndef FIRST_SEED
#define FIRST_SEED 0
#endif

namespace {

namespace gd = graphdsl;
using gd::AnyTensor, gd::DType;
using Tangle = gd::testing::RandomGraphOf<gd::testing::SplitMix>;

constexpr DType float_for(int seed) { return seed % 2 == 0 ? DType::f32 : DType::f64; }
constexpr double tolerance_for(int seed) { return seed % 2 == 0 ? 2e-5 : 1e-12; }

template <int Seed>
constexpr auto smooth = gd::capture([](gd::Graph& g) {
  gd::testing::DiceOf<gd::testing::SplitMix> dice{Seed};
  const AnyTensor x = g.input("x", {float_for(Seed), dice.shape()});
  const AnyTensor w = g.input("w", {float_for(Seed), dice.shape()});
  Tangle tangle{Seed, {x, w}};
  tangle.grow(7);
  g.output("y", tangle.values().back());
  g.output("dx", gd::grad(tangle.loss(), x));
});

template <int Seed>
constexpr auto exact = gd::capture([](gd::Graph& g) {
  constexpr DType dtypes[] = {DType::f32, DType::i32, DType::bf16, DType::f64, DType::u8};
  gd::testing::DiceOf<gd::testing::SplitMix> dice{Seed};
  const AnyTensor x = g.input("x", {dtypes[Seed % 5], dice.shape()});
  const AnyTensor w = g.input("w", {dtypes[Seed % 5], dice.shape()});
  Tangle tangle{Seed, {x, w}, Tangle::exact};
  tangle.grow(10);
  g.output("y", tangle.values().back());
  g.output("z", tangle.pick());
});

/// Every third one has the batch as its last axis.
template <int Seed>
constexpr auto mapped = gd::capture([](gd::Graph& g) {
  constexpr gd::i64 rows = 17 + 20 * (Seed % 4);
  const gd::Shape item{1 + Seed % 3, 2 + Seed % 5};
  const AnyTensor shared = g.input("shared", {float_for(Seed), {3}});
  const AnyTensor xs =
      Seed % 3 != 0
          ? g.input("xs", {float_for(Seed), item.inserted(0, rows)})
          : gd::ops::permute(g.input("xs", {float_for(Seed), item.inserted(2, rows)}), {2, 0, 1});
  const auto [ys, slopes] = gd::vmap(xs, [&](const AnyTensor& x) {
    Tangle tangle{Seed, {shared, x}};
    tangle.grow(6);
    return std::pair{tangle.values().back(), gd::grad(tangle.loss(), x)};
  });
  g.output("ys", ys);
  g.output("slopes", slopes);
});

template <int... Seed>
void check_seeds(std::integer_sequence<int, Seed...>) {
  using gd::testing::check_function;
  (check_function<smooth<FIRST_SEED + Seed>>(tolerance_for(FIRST_SEED + Seed), FIRST_SEED + Seed),
   ...);
  (check_function<exact<FIRST_SEED + Seed>>(0, FIRST_SEED + Seed), ...);
  (check_function<mapped<FIRST_SEED + Seed>>(tolerance_for(FIRST_SEED + Seed), FIRST_SEED + Seed),
   ...);
}

}  // namespace

TEST_CASE("random captured programs agree with the reference") {
  check_seeds(std::make_integer_sequence<int, 2>{});
}
