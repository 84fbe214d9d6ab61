#pragma once

#include <function/trained_line.hpp>
#include <graphdsl/function.hpp>

// A job for targets with no operating system. It reports numbers that must equal the host's.
namespace bare {

namespace gd = graphdsl;
using gd::f32, gd::i32, gd::Tensor;

inline constexpr int batch = 8;

inline constexpr auto classifier = gd::capture([](gd::Graph& g) {
  gd::nn::Linear<2, 16> first{g / "first"};
  gd::nn::Linear<16, 16> second{g / "second"};
  gd::nn::Linear<16, 4> head{g / "head"};
  Tensor logits = head(relu(second(tanh(first(g.input<f32, batch, 2>("points"))))));
  Tensor loss = cross_entropy(logits, g.input<i32, batch>("quadrants"));
  g.output("loss", loss);
  gd::minimize(loss, gd::Adam{.lr = 0.01});
});

inline constexpr auto line = gd::capture([](gd::Graph& g) {
  Tensor x = g.input<f32, 2>("x");
  g.output("slope", sum(gd::jacobian(sin(gd::nn::Linear<2, 2>{g / "line"}(x)), x)));
});

/// False if something is wrong that needs no comparing.
inline bool work(void (*report)(const char* name, long millionths)) {
  static gd::Function<classifier> learner;
  std::array<f32, 2 * batch> points{};
  std::array<i32, batch> quadrants{};
  std::uint32_t state = 1;
  f32 loss = 0;
  const auto step = [&] {
    return learner.run(gd::feed<"points">(points), gd::feed<"quadrants">(quadrants),
                       gd::fetch<"loss">(loss));
  };
  constexpr int steps = 500;
  f32 late_loss = 0;
  for (int done = 0; done < steps; ++done) {
    for (f32& coordinate : points) {
      state = state * 1664525U + 1013904223U;
      coordinate = static_cast<f32>(state >> 8U) * 0x1p-23F - 1;
    }
    for (std::size_t i = 0; i < batch; ++i)
      quadrants[i] = (points[2 * i] > 0 ? 1 : 0) + (points[2 * i + 1] > 0 ? 2 : 0);
    if (!step()) return false;
    if (done == 0 || done == 20) report("loss", static_cast<long>(1e6F * loss));
    if (done >= steps - 100) late_loss += loss / 100;
  }

  const f32 bias = learner.get<"head.bias">()[0];
  quadrants[3] = 4;
  const bool refuses = !step() && learner.get<"head.bias">()[0] == bias;

  static gd::Function<line, trained_line> in_flash;
  f32 slope = 0;
  if (!in_flash.run(gd::feed<"x">({0.1F, 0.2F}), gd::fetch<"slope">(slope))) return false;
  report("slope", static_cast<long>(1e6F * slope));
  return refuses && late_loss < 0.15F;
}

}  // namespace bare
