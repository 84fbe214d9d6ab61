// Trains a 784-512-256-10 network on Fashion-MNIST. Usage: fashion_mnist [FOLDER]

#include <common/fashion_mnist.hpp>
#include <common/progress.hpp>
#include <graphdsl/graphdsl.hpp>

namespace gd = graphdsl;
using fashion_mnist::pixels, gd::f32, gd::i32, gd::i64, gd::Tensor;

constexpr i64 batch_size = 128, epochs = 5, steps = epochs * 469;
constexpr i32 no_label = -100;  // cross_entropy ignores it, and no prediction equals it.

constexpr auto logits(gd::Graph& g) {
  gd::nn::Linear<pixels, 512> first{g / "first"};
  gd::nn::Linear<512, 256> second{g / "second"};
  gd::nn::Linear<256, fashion_mnist::classes> head{g / "head"};
  return head(relu(second(relu(first(g.input<f32, batch_size, pixels>("images"))))));
}

inline constexpr auto training = gd::capture([](gd::Graph& g) {
  Tensor loss = cross_entropy(logits(g), g.input<i32, batch_size>("labels"));
  g.output("loss", loss);
  Tensor rate = gd::schedule::cosine(gd::count_updates(g), {.lr = 1e-3, .steps = steps});
  gd::minimize(loss, gd::Adam{.lr = rate});
});

inline constexpr auto evaluation = gd::capture([](gd::Graph& g) {
  Tensor predicted = cast<i32>(argmax<1>(logits(g)));
  g.output("correct", sum(predicted == g.input<i32, batch_size>("labels")));
});

int main(int argc, char** argv) try {
  const char* folder = argc > 1 ? argv[1] : fashion_mnist::default_folder;
  const auto train = fashion_mnist::read(folder, "train"),
             test = fashion_mnist::read(folder, "t10k");
  const auto run = [](auto& session, const gd::Batch& batch, const fashion_mnist::Samples& data) {
    return session.run(gd::feed<"images">(batch.rows(data.images)),
                       gd::feed<"labels">(batch.rows(data.labels, no_label)));
  };

  gd::Session trainer{training};
  for (i64 epoch = 1; epoch <= epochs; ++epoch) {
    const auto batches = gd::batches(train.size(), batch_size, {.shuffle = epoch});
    double loss = 0;
    for (Progress progress{fmt::format("epoch {}", epoch), std::ssize(batches)};
         const gd::Batch& batch : batches) {
      loss += run(trainer, batch, train).get<"loss">() * static_cast<double>(batch.count());
      progress.advance();
    }
    fmt::print("epoch {}: loss {:.4f}\n", epoch, loss / static_cast<double>(train.size()));
  }

  gd::Session evaluator{evaluation, {.share = &trainer}};
  i64 correct = 0;
  for (const gd::Batch& batch : gd::batches(test.size(), batch_size))
    correct += run(evaluator, batch, test).get<"correct">();
  fmt::print("test accuracy {:.4f}\n",
             static_cast<double>(correct) / static_cast<double>(test.size()));
} catch (const gd::Error& error) {
  fmt::print(stderr, "fashion_mnist: {}\n", error.what());
  return 1;
}
