#pragma once

#include <graphdsl/dsl.hpp>

/// A transformer layer as in BERT, on [batch, length, Width].
template <graphdsl::i64 Width, graphdsl::i64 Heads, class T>
struct EncoderLayer : graphdsl::nn::Module {
  static constexpr double drop = 0.1;

  using Module::Module;
  graphdsl::nn::MultiheadAttention<Width, Heads, T> attention{
      graph() / "attention", {.dropout = drop, .batch_first = true}};
  graphdsl::nn::Linear<Width, 4 * Width, T> expand{graph() / "expand"};
  graphdsl::nn::Linear<4 * Width, Width, T> contract{graph() / "contract"};
  graphdsl::nn::LayerNorm<Width, T> first_norm{graph() / "first_norm"};
  graphdsl::nn::LayerNorm<Width, T> second_norm{graph() / "second_norm"};

  template <class X>
  X operator()(const X& x, const graphdsl::nn::AttentionMasks& masks = {}) const {
    const auto scope = graph().scope();
    const X attended = first_norm(x + dropout(attention(x, masks), drop));
    const auto hidden = gelu(expand(attended));
    return second_norm(attended + dropout(contract(hidden), drop));
  }
};
