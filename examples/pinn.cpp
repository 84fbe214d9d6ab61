// Solves u'' + 2 u' + 26 u = 0 with u(0) = 1 and u'(0) = 0, on [0, 1], with a network that is
// trained on the equation alone. The loss has second derivatives, so its gradient has third ones.

#include <graphdsl/graphdsl.hpp>

#include "common/print.hpp"

namespace gd = graphdsl;
using gd::f64, gd::i64, gd::Tensor;

constexpr i64 width = 24, training_points = 48, test_points = 501, steps = 10'000;

/// `Count` times from 0 to 1, as a column.
template <i64 Count>
constexpr Tensor<f64, Count, 1> grid(gd::Graph& g) {
  return unsqueeze<1>(gd::arange<f64, Count>(g) / (Count - 1));
}

/// Its form meets both initial conditions, whatever the weights.
constexpr auto solution(gd::Graph& g, const auto& t) {
  gd::nn::Linear<1, width, f64> first{g / "first"};
  gd::nn::Linear<width, width, f64> second{g / "second"};
  gd::nn::Linear<width, 1, f64> head{g / "head"};
  return 1 + 4 * square(t) * head(tanh(second(tanh(first(4 * t - 2)))));
}

inline constexpr auto training = gd::capture([](gd::Graph& g) {
  Tensor t = grid<training_points>(g);
  Tensor u = solution(g, t);
  // Each u depends on its own t alone, so the gradient of the sum has every derivative.
  Tensor velocity = gd::grad(sum(u), t);
  Tensor acceleration = gd::grad(sum(velocity), t);
  Tensor loss = mean(square(acceleration + 2 * velocity + 26 * u));
  g.output("loss", loss);
  Tensor rate = gd::schedule::cosine(gd::count_updates(g), {.lr = 3e-3, .steps = steps});
  gd::minimize(loss, gd::Adam{.lr = rate});
});

inline constexpr auto evaluation = gd::capture([](gd::Graph& g) {
  Tensor t = grid<test_points>(g);
  Tensor exact = exp(-t) * (cos(5 * t) + sin(5 * t) / 5);
  g.output("error", max(abs(solution(g, t) - exact)));
});

int main() {
  gd::Session trainer{training};
  for (i64 step = 1; step <= steps; ++step) {
    const double loss = trainer.run().get<"loss">();
    if (step % 2000 == 0) fmt::print("step {}: mean squared residual {:.2e}\n", step, loss);
  }
  const double error = gd::Session{evaluation, {.share = &trainer}}.run().get<"error">();
  fmt::print("largest error {:.2e}\n", error);
  return error < 1e-3 ? 0 : 1;
}
