#pragma once

#include <graphdsl/dsl/expr.hpp>
#include <graphdsl/ops/matmul.hpp>

namespace graphdsl {

/// NumPy's matmul: batch axes broadcast, and a vector stands for one row or one column.
template <TensorLike A, TensorLike B>
constexpr auto matmul(A&& a, B&& b, Site site = {}) {
  return detail::apply<ops::matmul>(site, static_cast<A&&>(a), static_cast<B&&>(b));
}

/// x weight^T + bias, where weight is [out, in].
template <TensorLike X, TensorLike W, class B = detail::Absent>
constexpr auto linear(X&& x, W&& weight, B&& bias = {}, Site site = {}) {
  return detail::apply<ops::linear>(site, static_cast<X&&>(x), static_cast<W&&>(weight),
                                    static_cast<B&&>(bias));
}

}  // namespace graphdsl
