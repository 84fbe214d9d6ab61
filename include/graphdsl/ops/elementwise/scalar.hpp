#pragma once

#include <graphdsl/core/cold.hpp>
#include <graphdsl/core/dtype.hpp>

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::detail::ops {

/// One float or integer, with the vocabulary of an executor's vectors. So an op that is written in
/// those words has one `meaning` for both. Integers wrap and never trap, and a NaN is unordered
/// under any compiler flag.
template <class T>
struct Scalar {
  using Lane = T;
  static constexpr int lanes = 1;

  T value;

  static constexpr Scalar splat(const T& x) { return {x}; }
  static constexpr Scalar load(const T* from) { return {*from}; }
  constexpr void store(T* to) const { *to = value; }

  constexpr Scalar operator+(const Scalar& b) const { return {T(wrapping() + b.wrapping())}; }
  constexpr Scalar operator-(const Scalar& b) const { return {T(wrapping() - b.wrapping())}; }
  constexpr Scalar operator*(const Scalar& b) const { return {T(wrapping() * b.wrapping())}; }
  constexpr Scalar operator-() const { return splat(-T{0}) - *this; }
  constexpr Scalar operator/(const Scalar& b) const {
    if constexpr (std::is_integral_v<T>) {
      // The processor traps on both. A zero is only met in lanes whose result is discarded.
      if (b.value == 0) return {0};
      if (b.value == -1) return -*this;
    }
    return {value / b.value};
  }

  constexpr bool operator<(const Scalar& b) const { return is_ordered(b) && value < b.value; }
  constexpr bool operator<=(const Scalar& b) const { return is_ordered(b) && value <= b.value; }
  constexpr bool equals(const Scalar& b) const { return is_ordered(b) && value == b.value; }

  friend constexpr Scalar select(bool holds, const Scalar& a, const Scalar& b) {
    if (holds) return a;
    return b;
  }
  /// These two give `b` if either is a NaN.
  friend constexpr Scalar lesser_of(const Scalar& a, const Scalar& b) {
    return select(a < b, a, b);
  }
  friend constexpr Scalar greater_of(const Scalar& a, const Scalar& b) {
    return select(b < a, a, b);
  }

 private:
  using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;

  constexpr Wrapping wrapping() const { return static_cast<Wrapping>(value); }
  constexpr bool is_ordered(const Scalar& b) const { return !is_nan(value) && !is_nan(b.value); }
};

/// One element of the element-wise op of `Rule`. A bool is 0 or 1 of the operands' type.
template <class Rule, class T, class... Rest>
constexpr T evaluate(const T& first, const Rest&... rest) {
  if constexpr (requires { Rule::scalar(first, rest...); }) {
    return Rule::scalar(first, rest...);
  } else {
    return Rule::meaning(Scalar<T>{first}, Scalar<T>{rest}...).value;
  }
}

}  // namespace graphdsl::detail::ops
GRAPHDSL_IEEE_END
