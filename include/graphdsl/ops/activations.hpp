#pragma once

#include <graphdsl/ops/elementwise.hpp>
#include <numbers>

namespace graphdsl {

enum class GeluForm : u8 { erf, tanh };

namespace ops {

constexpr AnyTensor gelu(const AnyTensor& x, GeluForm form = GeluForm::erf) {
  require_float("gelu", x);
  return emit(Op::gelu, x.type(), {x}, ir::Gelu{form == GeluForm::tanh});
}

namespace rules {

struct Gelu {
  static constexpr AnyTensor body(const Composite& c) {
    using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
    const AnyTensor& x = c.operands[0];
    if (c.attributes<ir::Gelu>().tanh_form == 0) return (erf(x * (sqrt2 / 2)) + 1) * 0.5 * x;
    // (1 + tanh(u)) / 2 is sigmoid(2u).
    constexpr f64 slope = 2 * sqrt2 * inv_sqrtpi;
    return x * sigmoid((square(x) * (0.044715 * slope) + slope) * x);
  }
};

}  // namespace rules
}  // namespace ops
}  // namespace graphdsl
