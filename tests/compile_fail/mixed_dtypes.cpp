#include <graphdsl/dsl.hpp>

namespace gd = graphdsl;
using gd::f32, gd::Tensor;

inline constexpr auto program = gd::capture([](gd::Graph& g) {
  Tensor x = g.input<f32, 3>("x");
  g.output("y", x * g.input<gd::f64, 3>("b"));  // error: mul | f32[3] | f64[3]
});
