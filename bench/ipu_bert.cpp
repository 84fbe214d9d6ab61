// Plans BERT-base in f16, pipelined over four Mk2s: pre-training, and then fine-tuning with splits
// by hand and an automatic one. Usage: ipu_bert [REPORT.html]

#include <chrono>
#include <graphdsl/ipu.hpp>

#include "../examples/common/encoder_layer.hpp"

namespace gd = graphdsl;
using gd::f16, gd::f32, gd::i32, gd::i64, gd::Tensor;

namespace {

constexpr i64 vocabulary = 30522, width = 768, heads = 12, layers = 12;
constexpr i64 batch = 4, length = 128, masked = 20;
constexpr gd::Options training{
    .accumulation = 64, .recompute = gd::Recompute::pipeline, .pipeline = true};
constexpr gd::ipu::Target four_ipus = gd::ipu::mk2.with_ipus(4);

struct Bert {
  /// The stage of each layer and then of the heads, after the embeddings in stage 0. Empty leaves
  /// the choice open.
  std::vector<int> stages;
  bool pretraining = false;  ///< Adds a decoder, which is the word embedding and shares its IPU.

  static gd::ScopeOptions place(int stage) {
    return {.ipu = stage % four_ipus.ipus, .stage = stage};
  }

  void operator()(const gd::Graph& g) const {
    const auto scope_of = [&](i64 part) {
      return g.scope(stages.empty() ? gd::ScopeOptions{} : place(part < 0 ? 0 : stages[part]));
    };
    const gd::nn::Embedding<vocabulary, width, f16> words{g / "words"};
    Tensor<f16, batch, length, width> h;
    {
      const auto scope = scope_of(-1);
      const gd::nn::Embedding<512, width, f16> positions{g / "positions"};
      const gd::nn::Embedding<2, width, f16> segments{g / "segments"};
      const gd::nn::LayerNorm<width, f16> norm{g / "norm"};
      h = dropout(norm(words(g.input<i32, batch, length>("tokens")) +
                       segments(g.input<i32, batch, length>("segments")) +
                       slice<0, 0, length>(positions.weight)),
                  0.1);
    }
    const Tensor padding = g.input<bool, batch, length>("padding");
    for (i64 i = 0; i < layers; ++i) {
      const auto scope = scope_of(i);
      h = EncoderLayer<width, heads, f16>{g / "layer" / i}(h, {.key_padding_mask = padding});
    }
    const auto scope = scope_of(layers);
    Tensor loss = sentence_loss(g / "sentence", h);
    if (pretraining) loss = loss + word_loss(g / "predict", h, words.weight);
    g.output("loss", loss);
    gd::minimize(loss, gd::AdamW{.lr = 1e-4});
  }

  static Tensor<f32> word_loss(const gd::Graph& g, const auto& h, const auto& decoder) {
    const gd::nn::Linear<width, width, f16> transform{g / "transform"};
    const gd::nn::LayerNorm<width, f16> norm{g / "norm"};
    const Tensor picked = index_select<0>(reshape<batch * length, width>(h),
                                          g.input<i32, batch * masked>("positions"));
    const Tensor logits = linear(norm(gelu(transform(picked))), decoder,
                                 g.variable<f16, vocabulary>("bias", gd::init::zeros));
    return cross_entropy(cast<f32>(logits), g.input<i32, batch * masked>("labels"));
  }

  static Tensor<f32> sentence_loss(const gd::Graph& g, const auto& h) {
    const gd::nn::Linear<width, width, f16> pool{g / "pool"};
    const gd::nn::Linear<width, 2, f16> classify{g / "classify"};
    const Tensor first = reshape<batch, width>(slice<1, 0, 1>(h));
    return cross_entropy(cast<f32>(classify(tanh(pool(first)))), g.input<i32, batch>("labels"));
  }
};

template <class Build>
gd::ipu::Compiled plan(std::string_view title, Build build) {
  const auto start = std::chrono::steady_clock::now();
  gd::ipu::Compiled compiled = gd::ipu::compile(build(), four_ipus);
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  const double seconds = static_cast<double>(compiled.cycles()) / four_ipus.clock_hz;
  fmt::print("{:<26} {:>4} {:>13} {:>11} {:>12.0f} {:>10.1f}\n", title,
             compiled.fits() ? "yes" : "no", compiled.fullest_tile().total(), compiled.cycles(),
             static_cast<double>(batch * training.accumulation) / seconds, took.count());
  return compiled;
}

}  // namespace

int main(int argc, char** argv) try {
  const auto by_hand = [](std::string_view title, const Bert& bert) {
    return plan(title, [&] { return gd::build(bert, training); });
  };
  fmt::print("{:<26} {:>4} {:>13} {:>11} {:>12} {:>10}\n", "layers on each IPU", "fits",
             "fullest tile", "cycles", "sequences/s", "planned, s");
  const auto pretraining =
      by_hand("pre-training: 0, 4, 4, 4", {{1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4}, true});
  if (argc > 1) pretraining.write_report(argv[1]);
  by_hand("fine-tuning: 0, 4, 4, 4", {{1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 3}});
  by_hand("fine-tuning: 1, 3, 4, 4", {{0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 3}});
  by_hand("fine-tuning: 2, 3, 3, 4", {{0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 3, 3}});
  plan("fine-tuning: automatic", [] { return gd::ipu::shard(Bert{}, four_ipus, training); });
  pretraining.require_fit();
} catch (const gd::Error& error) {
  fmt::print(stderr, "ipu_bert: {}\n", error.what());
  return 1;
}
