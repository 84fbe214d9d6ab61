#pragma once

#include <graphdsl/backends/cpu/loops/lane_ops.hpp>
#include <graphdsl/backends/cpu/vectors/copy.hpp>

// Vectors for code whose sizes are constants. It takes narrower ones where other code would mask.

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu::detail {

/// The instructions of `Tag` for the widest vectors of at most `Bytes`, or for its narrowest.
template <class Tag, Index Bytes>
using FittingTag =
    std::conditional_t<Bytes >= Tag::bytes, Tag,
                       std::conditional_t<Bytes >= Tag::Narrower::bytes, typename Tag::Narrower,
                                          typename Tag::Narrower::Narrower>>;

/// The widest vector that `Count` elements fill, or one element.
template <class Tag, class T, Index Count>
using Fitting =
    std::conditional_t<has_vectors && std::is_floating_point_v<T> && Count * sizeof(T) >= 16,
                       Vec<T, FittingTag<Tag, Count * Index{sizeof(T)}>>, Scalar<T>>;

/// Lanes from elements that are `Stride` apart.
template <class V, Index Stride, class Element>
GRAPHDSL_INLINE V read_lanes(const Element* from) {
  using T = typename V::Lane;
  if constexpr (Stride == 0 || V::lanes == 1) {
    return V::splat(graphdsl::detail::convert<T>(*from));
  } else if constexpr (Stride == 1 && std::is_same_v<Element, T>) {
    return V::load(from);
  } else {
    V x{};
    GRAPHDSL_UNROLLED
    for (int i = 0; i < V::lanes; ++i) x.raw[i] = graphdsl::detail::convert<T>(from[i * Stride]);
    return x;
  }
}

template <class V, class Element>
GRAPHDSL_INLINE void write_lanes(Element* to, const V& x) {
  if constexpr (std::is_same_v<Element, typename V::Lane>) {
    x.store(to);
  } else {
    typename V::Lane lanes[V::lanes];
    x.store(lanes);
    for (int i = 0; i < V::lanes; ++i) to[i] = graphdsl::detail::convert<Element>(lanes[i]);
  }
}

constexpr bool is_arithmetic(Op op) {
  return op == Op::add || op == Op::sub || op == Op::mul || op == Op::div || op == Op::neg ||
         op == Op::cast;
}

/// `compute`. One float takes all but arithmetic in a short vector, which needs no branch, and
/// gives what a longer tensor would.
template <class Tag, Op op, bool tanh_form = false, class V>
GRAPHDSL_INLINE V operate(const V& a, const V& b, const V& c) {
  using Short = Fitting<Tag, typename V::Lane, 16 / sizeof(typename V::Lane)>;
  if constexpr (V::lanes > 1 || Short::lanes == 1 || is_arithmetic(op) ||
                IsLaneByLane<ops::RuleOf<op>, Short>) {
    return compute<op, tanh_form>(a, b, c);
  } else {
    return {
        compute<op, tanh_form>(Short::splat(a.value), Short::splat(b.value), Short::splat(c.value))
            .raw[0]};
  }
}

/// to[j][i] = from[i][j], where `from` has at least `Side` rows and as many columns.
template <class Tag, Index Side, class To, class From>
GRAPHDSL_INLINE void transpose_at_least(To* to, Index to_stride, const From* from,
                                        Index from_stride, Index rows, Index columns) {
  if constexpr (std::is_same_v<To, From> && Fitting<Tag, To, Side>::lanes > 1) {
    Transpose::run<FittingTag<Tag, Side * Index{sizeof(To)}>, false>(to, to_stride, from,
                                                                     from_stride, rows, columns);
  } else {
    for (Index i = 0; i < rows; ++i)
      for (Index j = 0; j < columns; ++j)
        to[j * to_stride + i] = graphdsl::detail::convert<To>(from[i * from_stride + j]);
  }
}

}  // namespace graphdsl::cpu::detail
GRAPHDSL_IEEE_END
