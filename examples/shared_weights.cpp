// Tells two spirals apart with twelve residual layers that are all calls of one subgraph. The first
// two have weights of their own; the other ten share one set.

#include <graphdsl/graphdsl.hpp>

#include "common/print.hpp"

namespace gd = graphdsl;
using gd::f32, gd::i32, gd::i64, gd::Tensor;

constexpr i64 points = 32, width = 128, shared_layers = 10, steps = 1500;
using Features = Tensor<f32, points, width>;

/// New points in each run, with their labels.
constexpr auto spirals(gd::Graph& g) {
  Tensor labels = cast<i32>(gd::rand<f32, points>(g) < 0.5);
  Tensor radius = 0.3 + 1.7 * gd::rand<f32, points>(g);
  Tensor angle = 5 * radius + 3.14159265 * cast<f32>(labels);
  Tensor position = stack<1>(radius * cos(angle), radius * sin(angle));
  return std::pair{position, labels};
}

constexpr auto logits(gd::Graph& g, const Tensor<f32, points, 2>& position) {
  const auto block = gd::subgraph<Features>(g / "block", [](gd::Graph& m, Features h) {
    gd::nn::Linear<width, width> linear{m / "linear"};
    return h + 0.5 * tanh(linear(h));
  });
  Features h = relu(gd::nn::Linear<2, width>{g / "stem"}(position));
  for (int i = 0; i < 2; ++i) h = block.instance(g / "own" / i)(h);
  const auto shared = block.instance(g / "shared");
  for (int i = 0; i < shared_layers; ++i) h = shared(h);
  return gd::nn::Linear<width, 2>{g / "head"}(h);
}

/// Decomposing adds each layer's share of the shared gradient as soon as it exists.
template <bool Decompose>
inline constexpr auto training =
    gd::capture<gd::Options{.decompose_sums = Decompose}>([](gd::Graph& g) {
      const auto [position, labels] = spirals(g);
      Tensor scores = logits(g, position);
      g.output("correct", sum(cast<i32>(argmax<1>(scores)) == labels));
      gd::minimize(cross_entropy(scores, labels), gd::Adam{.lr = 5e-4});
    });

static_assert(training<true>.graph().count(gd::ir::Op::tanh) == 1, "twelve layers, traced once");

int main() {
  gd::Session session{training<true>};
  for (const auto& [name, weight] : session.weights())
    fmt::print("{:<22}{}\n", name, to_string(weight.shape()));
  fmt::print("memory for a step: {} bytes, or {} without decomposing\n",
             gd::cpu::arena_bytes(training<true>), gd::cpu::arena_bytes(training<false>));

  // Every batch is scored before it is trained on, so the last hundred are a fair test.
  constexpr i64 scored = 100;
  i64 correct = 0;
  for (i64 step = 0; step < steps; ++step) {
    const i64 count = session.run().get<"correct">();
    if (step >= steps - scored) correct += count;
  }
  const double accuracy = static_cast<double>(correct) / (scored * points);
  fmt::print("accuracy {:.4f}\n", accuracy);
  return accuracy >= 0.98 ? 0 : 1;
}
