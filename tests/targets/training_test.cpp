#include <cpu/compare.hpp>

namespace gd = graphdsl;
using gd::f32, gd::i32, gd::Tensor;

TEST_CASE("a built network learns on each instruction set, with the same bits on any threads") {
  // Its products are large enough to be shared among threads.
  const gd::Built program = gd::build([](gd::Graph& g) {
    gd::nn::Linear<96, 128> first{g / "first"};
    gd::nn::Linear<128, 4> last{g / "last"};
    Tensor logits = last(gelu(first(g.input<f32, 128, 96>("x"))));
    Tensor loss = cross_entropy(logits, g.input<i32, 128>("labels"));
    g.output("loss", loss);
    gd::minimize(loss, gd::Adam{.lr = 0.01});
  });
  std::vector<f32> x(128 * 96);
  std::vector<i32> labels(128);
  for (int row = 0; row < 128; ++row) {
    labels[row] = row % 4;
    x[row * 96 + row % 96] = 1;
  }
  const auto last_loss = [&](const gd::cpu::Executor& executor) {
    gd::AnySession session = gd::Session{program, executor};
    const auto step = [&] {
      return session.run(gd::feed("x", x), gd::feed("labels", labels))["loss"].item<f32>();
    };
    CHECK(step() == doctest::Approx(std::log(4)).epsilon(0.05));
    for (int i = 0; i < 30; ++i) step();
    return step();
  };

  for (const gd::cpu::Isa isa : available_isas()) {
    CAPTURE(static_cast<int>(isa));
    const f32 alone = last_loss({.threads = 1, .isa = isa});
    CHECK(alone < 0.05);
    for (const int threads : {0, 2, 5}) CHECK(last_loss({.threads = threads, .isa = isa}) == alone);
  }
}
