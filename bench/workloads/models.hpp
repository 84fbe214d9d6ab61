#pragma once

#include <graphdsl/graphdsl.hpp>

// The six workloads that peers.py defines. Variables are declared in the order that it numbers
// them.
namespace bench {

namespace gd = graphdsl;
namespace nn = graphdsl::nn;
using gd::f32, gd::i32, gd::Tensor;

template <gd::i64 Batch>
constexpr auto tiny_network(gd::Graph& g) {
  Tensor x = g.input<f32, Batch, 16>("x");
  nn::Linear<16, 64> first{g / "first"};
  nn::Linear<64, 64> second{g / "second"};
  nn::Linear<64, 4> head{g / "head"};
  return head(tanh(second(tanh(first(x)))));
}

inline constexpr auto policy = [](gd::Graph& g) { g.output("out", tiny_network<1>(g)); };

inline constexpr auto tiny = [](gd::Graph& g) {
  Tensor prediction = tiny_network<32>(g);
  Tensor loss = mse_loss(prediction, g.input<f32, 32, 4>("y"));
  g.output("out", loss);
  gd::minimize(loss, gd::Adam{.lr = 1e-3});
};

inline constexpr auto rosenbrock = [](gd::Graph& g) {
  Tensor x = g.input<f32, 100'000>("x");
  Tensor head = slice<0, 0, -1>(x);
  Tensor valley = slice<0, 1>(x) - head * head;
  Tensor offset = 1 - head;
  Tensor value = sum(100 * (valley * valley) + offset * offset);
  g.output("out", value);
  g.output("gradient", gd::grad(value, x));
};

inline constexpr auto mlp = [](gd::Graph& g) {
  Tensor x = g.input<f32, 128, 784>("x");
  Tensor labels = g.input<i32, 128>("y");
  nn::Linear<784, 512> first{g / "first"};
  nn::Linear<512, 256> second{g / "second"};
  nn::Linear<256, 10> head{g / "head"};
  Tensor loss = cross_entropy(head(relu(second(relu(first(x))))), labels);
  g.output("out", loss);
  gd::minimize(loss, gd::Adam{.lr = 1e-3});
};

inline constexpr auto cnn = [](gd::Graph& g) {
  Tensor x = g.input<f32, 64, 1, 28, 28>("x");
  Tensor labels = g.input<i32, 64>("y");
  nn::Conv2d<1, 32, 3, gd::Conv{.padding = 1}> first{g / "first"};
  nn::Conv2d<32, 64, 3, gd::Conv{.padding = 1}> second{g / "second"};
  nn::Linear<3136, 128> hidden{g / "hidden"};
  nn::Linear<128, 10> head{g / "head"};
  Tensor features = max_pool2d<2>(relu(second(max_pool2d<2>(relu(first(x))))));
  Tensor flat = flatten<1>(permute<0, 2, 3, 1>(features));
  Tensor loss = cross_entropy(head(relu(hidden(flat))), labels);
  g.output("out", loss);
  gd::minimize(loss, gd::Sgd{.lr = 0.01, .momentum = 0.9});
};

struct Block : nn::Module {
  using Module::Module;
  using Hidden = Tensor<f32, 8, 128, 256>;

  nn::LayerNorm<256> attention_norm{graph() / "attention_norm"};
  nn::Linear<256, 768> qkv{graph() / "qkv"};
  nn::Linear<256, 256> project{graph() / "project"};
  nn::LayerNorm<256> mlp_norm{graph() / "mlp_norm"};
  nn::Linear<256, 1024> widen{graph() / "widen"};
  nn::Linear<1024, 256> narrow{graph() / "narrow"};

  constexpr Hidden operator()(Hidden h) const {
    Tensor heads = permute<2, 0, 3, 1, 4>(reshape<8, 128, 3, 4, 64>(qkv(attention_norm(h))));
    Tensor attended = scaled_dot_product_attention(select<0, 0>(heads), select<0, 1>(heads),
                                                   select<0, 2>(heads), {.is_causal = true});
    h = h + project(flatten<2>(transpose<1, 2>(attended)));
    return h + narrow(gelu(widen(mlp_norm(h)), gd::GeluForm::tanh));
  }
};

template <int Blocks>
inline constexpr auto gpt = [](gd::Graph& g) {
  Tensor tokens = g.input<i32, 8, 128>("x");
  Tensor targets = g.input<i32, 8, 128>("y");
  nn::Embedding<256, 256> embed{g / "embed"};
  auto positions = g.variable<f32, 128, 256>("positions", gd::init::zeros);
  Tensor h = embed(tokens) + positions;
  for (int i = 0; i < Blocks; ++i) h = Block{g / "blocks" / i}(h);
  nn::LayerNorm<256> norm{g / "norm"};
  Tensor loss = cross_entropy(linear(norm(h), embed.weight), targets);
  g.output("out", loss);
  gd::minimize(loss, gd::AdamW{.lr = 3e-4, .weight_decay = 0.01});
};

}  // namespace bench
