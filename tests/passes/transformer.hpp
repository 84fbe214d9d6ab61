#pragma once

#include <graphdsl/dsl.hpp>

namespace graphdsl::testing {

/// A GPT block.
template <i64 Width>
struct Block : nn::Module {
  nn::LayerNorm<Width> ln_1{graph() / "ln_1"}, ln_2{graph() / "ln_2"};
  nn::Linear<Width, 3 * Width> qkv{graph() / "qkv"};
  nn::Linear<Width, Width> projection{graph() / "projection"};
  nn::Linear<Width, 4 * Width> up{graph() / "up"};
  nn::Linear<4 * Width, Width> down{graph() / "down"};

  using Module::Module;

  template <i64 Batch, i64 Length>
  constexpr auto operator()(Tensor<f32, Batch, Length, Width> x) const {
    const auto heads = [](const auto& part) {
      return permute<0, 2, 1, 3>(reshape<Batch, Length, 4, Width / 4>(part));
    };
    const auto [q, k, v] = chunk<-1, 3>(qkv(ln_1(x)));
    const Tensor mixed =
        scaled_dot_product_attention(heads(q), heads(k), heads(v), {.is_causal = true});
    x = x + projection(reshape<Batch, Length, Width>(permute<0, 2, 1, 3>(mixed)));
    return Tensor<f32, Batch, Length, Width>{x + down(gelu(up(ln_2(x))))};
  }
};

/// The loss of a GPT. Block i is written in the scope `scope_of(i)`.
template <i64 Batch, i64 Length, i64 Width, class ScopeOf>
constexpr Tensor<f32> transformer_loss(Graph& g, int blocks, ScopeOf scope_of) {
  constexpr i64 vocabulary = 32;
  Tensor h = nn::Embedding<vocabulary, Width>{g / "wte"}(g.input<i32, Batch, Length>("tokens"));
  for (int i = 0; i < blocks; ++i) {
    const auto scope = g.scope(scope_of(i));
    h = Block<Width>{g / "h" / i}(h);
  }
  const Tensor logits =
      nn::Linear<Width, vocabulary>{g / "head"}(nn::LayerNorm<Width>{g / "ln_f"}(h));
  return cross_entropy(reshape<Batch * Length, vocabulary>(logits),
                       g.input<i32, Batch * Length>("labels"));
}

}  // namespace graphdsl::testing
