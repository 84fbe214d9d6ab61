#include <graphdsl/dsl.hpp>

namespace gd = graphdsl;
using gd::f32, gd::Tensor;

inline constexpr auto program = gd::capture([](gd::Graph& g) {
  Tensor losses = g.variable<f32, 8>("w", gd::init::ones) * 2;
  gd::minimize(losses, gd::Sgd{});  // error: loss | f32[8]
});
