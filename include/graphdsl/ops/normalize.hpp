#pragma once

#include <graphdsl/ops/reduce.hpp>

namespace graphdsl::ops {

/// Scales the last axis to unit variance, or without `centered` to unit mean square.
constexpr AnyTensor standardize(const AnyTensor& x, f64 epsilon, bool centered) {
  require_float("a normalization", x);
  if (x.rank() == 0) return fail(x, "a normalization needs an axis but got ", x.type());
  return emit(Op::normalize, x.type(), {x}, ir::Normalization{epsilon, centered});
}

namespace rules {

struct Normalize {
  static constexpr AnyTensor body(const Composite& c) {
    const auto [epsilon, centered] = c.attributes<ir::Normalization>();
    AnyTensor x = c.operands[0];
    // The second pass removes the rounding error of a mean that dwarfs the spread.
    for (int pass = 0; pass < 2 && centered != 0; ++pass) x = x - mean(x, {-1}, true);
    return x * rsqrt(mean(square(x), {-1}, true) + epsilon);
  }
};

}  // namespace rules
}  // namespace graphdsl::ops
