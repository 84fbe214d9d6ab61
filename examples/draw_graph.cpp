// Draws the training step that docs/images/graph.svg shows: draw_graph | dot -Tsvg > graph.svg

#include <graphdsl/dsl.hpp>
#include <graphdsl/io.hpp>

namespace gd = graphdsl;
using gd::f32, gd::Tensor;

int main() {
  const gd::Built train = gd::build([](gd::Graph& g) {
    const gd::nn::Linear<784, 64> hidden{g / "hidden", {.bias = false}};
    const gd::nn::Linear<64, 10> head{g / "head", {.bias = false}};
    const auto features = [&](const Tensor<f32, 128, 784>& x) {
      const auto scope = hidden.graph().scope({.recompute = true});
      return Tensor{relu(hidden(x))};
    };
    const Tensor y = head(features(g.input<f32, 128, 784>("x")));
    const Tensor loss = sum(square(y - g.input<f32, 128, 10>("target")));
    g.output("loss", loss);
    gd::minimize(loss, gd::Sgd{.lr = 0.1});
  });
  fmt::print("{}", gd::io::to_dot(train.graph()));
}
