#pragma once

#include <graphdsl/dsl.hpp>

namespace char_gpt {

namespace gd = graphdsl;
using gd::f32, gd::i32, gd::i64, gd::Tensor;

inline constexpr i64 vocabulary = 256;  // Tokens are bytes.

template <i64 Width, i64 Heads>
struct Block : gd::nn::Module {
  using Module::Module;

  gd::nn::LayerNorm<Width> attention_norm{graph() / "attention_norm"};
  gd::nn::MultiheadAttention<Width, Heads> attention{graph() / "attention", {.batch_first = true}};
  gd::nn::LayerNorm<Width> mlp_norm{graph() / "mlp_norm"};
  gd::nn::Linear<Width, 4 * Width> expand{graph() / "expand"};
  gd::nn::Linear<4 * Width, Width> contract{graph() / "contract"};

  template <i64 Batch, i64 Length>
  constexpr auto operator()(Tensor<f32, Batch, Length, Width> h) const {
    h += attention(attention_norm(h), {.is_causal = true});
    h += contract(gelu(expand(mlp_norm(h)), gd::GeluForm::tanh));
    return h;
  }
};

/// For each position, the logits of the token that follows it.
template <std::size_t Blocks, i64 Width, i64 Heads, i64 Batch, i64 Length>
constexpr auto predict(const gd::Graph& g, Tensor<i32, Batch, Length> tokens) {
  constexpr gd::Init small = gd::init::normal(0.1);
  const gd::nn::Embedding<vocabulary, Width> embed{g / "embed", {.weight_init = small}};
  const auto positions = g.variable<f32, Length, Width>("positions", small);
  const gd::nn::ModuleList<Block<Width, Heads>, Blocks> blocks{g / "blocks"};
  const gd::nn::LayerNorm<Width> norm{g / "norm"};
  return linear(norm(blocks(dropout(embed(tokens) + positions, 0.1))), embed.weight);
}

}  // namespace char_gpt
