#include "model.hpp"

#include <graphdsl/graphdsl.hpp>

namespace gd = graphdsl;
using gd::f32;

inline constexpr auto regression = gd::capture([](gd::Graph& g) {
  gd::nn::Linear<1, 1> line{g};
  gd::Tensor loss = mse_loss(line(g.input<f32, 8, 1>("x")), g.input<f32, 8, 1>("y"));
  g.output("loss", loss);
  gd::minimize(loss, gd::Sgd{.lr = 0.1});
});

gd::AnySession open_regression() { return gd::Session{regression}; }
