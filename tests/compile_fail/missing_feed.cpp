#include <graphdsl/graphdsl.hpp>

namespace gd = graphdsl;
using gd::f32, gd::Tensor;

inline constexpr auto program = gd::capture([](gd::Graph& g) {
  Tensor x = g.input<f32>("x");
  g.output("y", x * g.variable<f32>("weight", gd::init::ones) + g.input<f32>("b"));
});

f32 run() {
  gd::Session session{program};
  auto out = session.run(gd::feed<"x">(1.0));  // error: 'b' is not fed
  return out.get<"y">();
}
