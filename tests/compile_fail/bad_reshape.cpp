#include <graphdsl/dsl.hpp>

namespace gd = graphdsl;
using gd::f32, gd::Tensor;

inline constexpr auto program = gd::capture([](gd::Graph& g) {
  Tensor x = g.input<f32, 2, 3>("x");
  g.output("y", reshape<4, 2>(x));  // error: reshape | [2, 3] | [4, 2]
});
