// Trades time for memory: one training step of a 16-layer transformer, with and without
// recomputation.

#include <common/encoder_layer.hpp>
#include <common/print.hpp>
#include <ctime>
#include <graphdsl/graphdsl.hpp>

namespace gd = graphdsl;
using gd::f32, gd::i64, gd::Tensor;

constexpr i64 batch = 8, length = 128, width = 128, heads = 4, layers = 16;

struct Choice {
  const char* name;
  gd::Recompute automatic = gd::Recompute::none;
  bool each_layer = false;
};

gd::Built training_step(const Choice& choice) {
  const auto model = [&](gd::Graph& g) {
    const Tensor x = gd::randn<f32, batch, length, width>(g);
    Tensor h = x;
    for (int i = 0; i < layers; ++i) {
      // A marked layer keeps only its input, and runs again when its gradient is due.
      const auto scope = g.scope({.recompute = choice.each_layer});
      h = EncoderLayer<width, heads, f32>{g / "layers" / i}(h);
    }
    const Tensor loss = mse_loss(h, x);
    g.output("loss", loss);
    gd::minimize(loss, gd::Sgd{.lr = 0.1});
  };
  return gd::build(model, {.recompute = choice.automatic});
}

int main() {
  constexpr int steps = 4;
  fmt::print("{:<12}{:>12}{:>12}{:>12}\n", "recompute", "arena, MiB", "step, ms", "loss");
  for (const Choice& choice : {Choice{"nothing"}, Choice{"norms", gd::Recompute::norms},
                               Choice{"standard", gd::Recompute::standard},
                               Choice{.name = "each layer", .each_layer = true}}) {
    const gd::Built program = training_step(choice);
    // Processor time on one thread does not depend on what else the machine is doing.
    gd::Session session{program, gd::cpu::Executor{.threads = 1}};
    f32 loss = 0;
    std::clock_t fastest = std::numeric_limits<std::clock_t>::max();
    for (int step = 0; step < steps; ++step) {
      const std::clock_t start = std::clock();
      loss = session.run()["loss"].item<f32>();
      fastest = std::min(fastest, std::clock() - start);
    }
    fmt::print("{:<12}{:>12.1f}{:>12}{:>12.5f}\n", choice.name,
               static_cast<double>(gd::cpu::arena_bytes(program)) / (1 << 20),
               fastest * 1000 / CLOCKS_PER_SEC, loss);
  }
}
