#pragma once

#include <graphdsl/ops/elementwise.hpp>

namespace graphdsl::ops {

/// The key of a new draw. It comes from a variable that counts the draws, so no two are equal, a
/// saved state resumes the sequence, and a recomputed draw repeats its own.
constexpr AnyTensor next_random_key(ir::Builder& builder) {
  if (builder.random_state < 0) {
    builder.random_state = builder.program.variables.push(
        {builder.add_text("random_state"), builder.intern({DType::i32, {2}}), ir::Role::internal,
         Init{Init::seed}, builder.context.site});
  }
  const AnyTensor key{builder, builder.read(builder.random_state)};
  builder.assign(builder.random_state, (key + iota(builder, DType::i32, 2)).node);
  return key;
}

/// f32, uniform in [0, 1), and new on each run.
constexpr AnyTensor rand(ir::Builder& builder, const Shape& shape) {
  return emit(Op::random, {DType::f32, shape}, {next_random_key(builder)});
}

}  // namespace graphdsl::ops
