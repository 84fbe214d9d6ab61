// A model-predictive controller swings a pendulum up with a motor that is too weak to lift it.
// Fifty times a second it improves a plan by gradient descent through a model, and takes the plan's
// first step. Nothing in that loop allocates, locks or calls the operating system.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <graphdsl/function.hpp>

namespace gd = graphdsl;
using gd::f32, gd::Tensor;

constexpr gd::i64 horizon = 100;
constexpr f32 tick = 0.02F;       // Seconds.
constexpr f32 gravity = 9.81F;    // Over the length.
constexpr f32 strongest = 5;      // The motor's acceleration.
constexpr int improvements = 20;  // Of the plan, in each tick.

/// The angle from upright and its rate, one tick later. It serves as the model and as the world.
template <class Number>
constexpr std::pair<Number, Number> advance(const Number& angle, const Number& rate,
                                            const Number& command) {
  using std::sin, std::tanh;
  const Number next_rate = rate + tick * (gravity * sin(angle) + strongest * tanh(command));
  return {angle + tick * next_rate, next_rate};
}

inline constexpr auto improve = gd::capture([](gd::Graph& g) {
  const std::pair now{g.input<f32>("angle"), g.input<f32>("rate")};
  const Tensor plan = g.variable<f32, horizon>("plan", gd::init::full(0.1));
  const auto [last, costs] = gd::scan(now, plan, [](auto state, Tensor<f32> command) {
    const auto [angle, rate] = advance(state.first, state.second, command);
    Tensor cost = 1 - cos(angle) + 0.01 * square(rate) + 0.01 * square(command);
    return std::pair{std::pair{angle, rate}, cost};
  });
  gd::minimize(sum(costs), gd::Adam{.lr = 0.05});
});

int main() {
  using Clock = std::chrono::steady_clock;
  static gd::Function<improve> controller;
  const std::span plan = controller.get<"plan">();
  f32 angle = std::numbers::pi_v<f32>;
  f32 rate = 0;
  std::chrono::duration<double, std::micro> longest{};

  for (int done = 0; done < 500; ++done) {
    const Clock::time_point start = Clock::now();
    for (int i = 0; i < improvements; ++i)
      controller.run(gd::feed<"angle">(angle), gd::feed<"rate">(rate));
    const f32 command = plan[0];
    std::shift_left(plan.begin(), plan.end(), 1);
    longest = std::max<decltype(longest)>(longest, Clock::now() - start);

    std::tie(angle, rate) = advance(angle, rate, command);
    if (done % 50 == 0)
      std::printf("%4.1f s: height %5.2f\n", tick * static_cast<f32>(done), std::cos(angle));
  }
  std::printf("the longest tick took %.0f us, in an object of %zu bytes\n", longest.count(),
              sizeof controller);
  return std::cos(angle) > 0.99F && std::abs(rate) < 0.5F ? 0 : 1;
}
