#include <graphdsl/dsl.hpp>

namespace gd = graphdsl;
using gd::f32, gd::Tensor;

void scaled(f32 factor) {
  const auto model = [=](gd::Graph& g) { g.output("y", g.input<f32>("x") * factor); };
  gd::capture(model);  // error: a lambda with no captures
}
