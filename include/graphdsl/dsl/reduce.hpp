#pragma once

#include <graphdsl/dsl/expr.hpp>
#include <graphdsl/ops/all.hpp>

// `sum(x)` reduces every axis, `sum<0, 2>(x)` those named, and `sum<1>(x, gd::keepdim)` leaves
// them with extent 1.
namespace graphdsl {

template <bool Keeps>
struct KeepDim {};
inline constexpr KeepDim<true> keepdim;

template <i64... Axes, TensorLike X, bool Keeps = false>
constexpr auto sum(X&& x, KeepDim<Keeps> = {}, Site site = {}) {
  return detail::apply<ops::sum, Shape{Axes...}, Keeps>(site, static_cast<X&&>(x));
}

template <i64... Axes, TensorLike X, bool Keeps = false>
constexpr auto mean(X&& x, KeepDim<Keeps> = {}, Site site = {}) {
  return detail::apply<ops::mean, Shape{Axes...}, Keeps>(site, static_cast<X&&>(x));
}

template <i64... Axes, TensorLike X, bool Keeps = false>
constexpr auto prod(X&& x, KeepDim<Keeps> = {}, Site site = {}) {
  return detail::apply<ops::prod, Shape{Axes...}, Keeps>(site, static_cast<X&&>(x));
}

template <i64... Axes, TensorLike X, bool Keeps = false>
constexpr auto max(X&& x, KeepDim<Keeps> = {}, Site site = {}) {
  return detail::apply<ops::max, Shape{Axes...}, Keeps>(site, static_cast<X&&>(x));
}

template <i64... Axes, TensorLike X, bool Keeps = false>
constexpr auto min(X&& x, KeepDim<Keeps> = {}, Site site = {}) {
  return detail::apply<ops::min, Shape{Axes...}, Keeps>(site, static_cast<X&&>(x));
}

/// The position, as i64, of the first largest element.
template <i64 Axis, TensorLike X, bool Keeps = false>
constexpr auto argmax(X&& x, KeepDim<Keeps> = {}, Site site = {}) {
  return detail::apply<ops::argmax, Axis, Keeps>(site, static_cast<X&&>(x));
}

template <i64 Axis, TensorLike X>
constexpr auto cumsum(X&& x, Site site = {}) {
  return detail::apply<ops::cumsum, Axis>(site, static_cast<X&&>(x));
}

template <i64 Axis = 1, TensorLike X>
constexpr auto softmax(X&& x, Site site = {}) {
  return detail::apply<ops::softmax, Axis>(site, static_cast<X&&>(x));
}

template <i64 Axis = 1, TensorLike X>
constexpr auto log_softmax(X&& x, Site site = {}) {
  return detail::apply<ops::log_softmax, Axis>(site, static_cast<X&&>(x));
}

}  // namespace graphdsl
