#include <graphdsl/dsl.hpp>

namespace gd = graphdsl;
using gd::f32, gd::Tensor;

inline constexpr auto program = gd::capture([](gd::Graph& g) {
  Tensor x = g.input<f32, 3>("x");
  Tensor y = gd::repeat(4, x, [](auto h) { return sum(h); });  // error: repeat | f32[3] and f32[]
  g.output("dx", gd::grad(sum(y), x));
});
