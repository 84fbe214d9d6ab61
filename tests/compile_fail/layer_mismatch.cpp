#include <graphdsl/dsl.hpp>

namespace gd = graphdsl;
using gd::f32, gd::Tensor;

inline constexpr auto program = gd::capture([](gd::Graph& g) {
  gd::nn::BatchNorm2d<8> norm{g / "norm"};
  Tensor x = g.input<f32, 2, 3, 4, 4>("x");
  g.output("y", norm(x));  // error: batch_norm | [8] | [2, 3, 4, 4]
});
