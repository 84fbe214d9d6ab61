#include <graphdsl/dsl.hpp>

namespace gd = graphdsl;
using gd::f32, gd::Tensor;

// Scenario S10.
inline constexpr auto program = gd::capture([](gd::Graph& g) {
  Tensor x = g.input<f32, 8, 2, 4, 4>("x");
  auto w = g.variable<f32, 2, 2, 3, 3>("w1", gd::init::normal(0.1));
  Tensor probs = softmax(detach(reshape<8, 32>(conv2d<gd::Conv{.padding = 1}>(x, w))));
  Tensor loss = nll_loss(probs, g.input<gd::i32, 8>("labels"), {.probabilities = true});
  g.output("dx", gd::grad(loss, x));  // error: gradient of input 'x' does not exist | detach
});
