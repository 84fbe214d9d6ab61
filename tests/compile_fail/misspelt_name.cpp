#include <graphdsl/graphdsl.hpp>

namespace gd = graphdsl;
using gd::f32, gd::Tensor;

inline constexpr auto program = gd::capture([](gd::Graph& g) {
  Tensor x = g.input<f32>("x");
  g.output("y", x * g.variable<f32>("weight", gd::init::ones) + g.input<f32>("b"));
});

f32 read() {
  gd::Session session{program};
  return session.get<"wieght">();  // error: 'wieght' | 'weight'
}
