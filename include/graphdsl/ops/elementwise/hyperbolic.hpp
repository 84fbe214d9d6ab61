#pragma once

#include <graphdsl/ops/elementwise/inverse_circular.hpp>

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::detail::ops {

constexpr AnyTensor sinh(const AnyTensor& x);
constexpr AnyTensor cosh(const AnyTensor& x);

namespace rules {

/// Beyond this, 1 is lost beside the square of a number, even in f64.
inline constexpr f64 dwarfs_one = 1e8;

/// exp(x) / 2, which is finite a little further than exp(x) is.
constexpr AnyTensor half_exp(const AnyTensor& x) {
  const AnyTensor root = exp(x * 0.5);
  return root * 0.5 * root;
}

/// `size`, negated where `x` is negative.
constexpr AnyTensor with_sign_of(const AnyTensor& x, const AnyTensor& size) {
  const AnyTensor negated = -size;
  return where(x < 0, negated, size);
}

struct Sinh : Transcendental<Op::sinh, 1> {
  static auto scalar(auto x) { return std::sinh(x); }
  static constexpr AnyTensor partial(const Backward& step, int) {
    const Backward s = step.widened();
    return s.dy * cosh(s.x);
  }
  static constexpr AnyTensor body(const Application& node) {
    const AnyTensor& x = node.operands[0];
    const AnyTensor rising = expm1(x);
    const AnyTensor nearby = (rising - expm1(-x)) * 0.5;
    const AnyTensor distant = with_sign_of(x, half_exp(abs(x)));
    return where(abs(x) > 20, distant, nearby);
  }
};

struct Cosh : Transcendental<Op::cosh, 1> {
  static auto scalar(auto x) { return std::cosh(x); }
  static constexpr AnyTensor partial(const Backward& step, int) {
    const Backward s = step.widened();
    return s.dy * sinh(s.x);
  }
  static constexpr AnyTensor body(const Application& node) {
    const AnyTensor& x = node.operands[0];
    const AnyTensor rising = half_exp(abs(x));
    return rising + 0.25 / rising;
  }
};

struct Asinh : Transcendental<Op::asinh, 1> {
  static auto scalar(auto x) { return std::asinh(x); }
  static constexpr AnyTensor partial(const Backward& step, int) {
    const Backward s = step.widened();
    return s.dy * rsqrt(square(s.x) + 1);
  }
  static constexpr AnyTensor body(const Application& node) {
    const AnyTensor& x = node.operands[0];
    const AnyTensor size = abs(x);
    const AnyTensor squared = square(x);
    const AnyTensor nearby = log1p(size + squared / (sqrt(squared + 1) + 1));
    const AnyTensor distant = log(size) + std::numbers::ln2;
    return with_sign_of(x, where(size > dwarfs_one, distant, nearby));
  }
};

struct Acosh : Transcendental<Op::acosh, 1> {
#if defined(__MINGW32__)  // Its acoshf loses digits just above 1.
  static auto scalar(auto x) { return static_cast<decltype(std::acosh(x))>(std::acosh(f64(x))); }
#else
  static auto scalar(auto x) { return std::acosh(x); }
#endif
  static constexpr AnyTensor partial(const Backward& step, int) {
    const Backward s = step.widened();
    return s.dy * rsqrt(-one_minus_square(s.x));
  }
  static constexpr AnyTensor body(const Application& node) {
    const AnyTensor& x = node.operands[0];
    const AnyTensor excess = x - 1;
    const AnyTensor root = sqrt(excess);
    const AnyTensor nearby = log1p(excess + root * sqrt(x + 1));
    const AnyTensor distant = log(x) + std::numbers::ln2;
    return where(x > dwarfs_one, distant, nearby);
  }
};

struct Atanh : Transcendental<Op::atanh, 1> {
  static auto scalar(auto x) { return std::atanh(x); }
  static constexpr AnyTensor partial(const Backward& step, int) {
    const Backward s = step.widened();
    return s.dy / one_minus_square(s.x);
  }
  static constexpr AnyTensor body(const Application& node) {
    const AnyTensor& x = node.operands[0];
    const AnyTensor rising = log1p(x);
    return (rising - log1p(-x)) * 0.5;
  }
};

}  // namespace rules

constexpr AnyTensor sinh(const AnyTensor& x) { return unary(rules::Sinh::signature, x); }
constexpr AnyTensor cosh(const AnyTensor& x) { return unary(rules::Cosh::signature, x); }
constexpr AnyTensor asinh(const AnyTensor& x) { return unary(rules::Asinh::signature, x); }
constexpr AnyTensor acosh(const AnyTensor& x) { return unary(rules::Acosh::signature, x); }
constexpr AnyTensor atanh(const AnyTensor& x) { return unary(rules::Atanh::signature, x); }

}  // namespace graphdsl::detail::ops
GRAPHDSL_IEEE_END
