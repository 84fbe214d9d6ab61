#include <graphdsl/dsl.hpp>

namespace gd = graphdsl;
using gd::f32, gd::Tensor;

inline constexpr auto program = gd::capture([](gd::Graph& g) {
  auto twice = gd::subgraph<Tensor<f32, 2>>(g, [](gd::Graph&, auto x) { return x + x; });
  g.output("y", twice(g.input<f32, 3>("x")));  // error: subgraph takes f32[2] | f32[3]
});
