#include <graphdsl/dsl.hpp>

namespace gd = graphdsl;
using gd::f32, gd::Tensor;

inline constexpr auto program = gd::capture([](gd::Graph& g) {
  Tensor x = g.input<f32, 2, 3>("x");
  g.output("y", sum<2>(x));  // error: sum | axis 2 | f32[2, 3]
});
