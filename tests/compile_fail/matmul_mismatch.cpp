#include <graphdsl/dsl.hpp>

namespace gd = graphdsl;
using gd::f32, gd::Tensor;

inline constexpr auto program = gd::capture([](gd::Graph& g) {
  Tensor x = g.input<f32, 128, 784>("x");
  auto w = g.variable<f32, 64, 10>("w", gd::init::zeros);
  Tensor y = relu(matmul(x, w) + 1);  // error: matmul | [128, 784] | [64, 10]
  g.output("y", y);
  gd::minimize(sum(y), gd::Adam{});
});
