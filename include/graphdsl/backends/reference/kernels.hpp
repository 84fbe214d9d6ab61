#pragma once

#include <algorithm>
#include <functional>
#include <graphdsl/core/random.hpp>
#include <graphdsl/ops/dispatch.hpp>
#include <graphdsl/runtime/xtensor.hpp>
#include <numeric>
#include <vector>

GRAPHDSL_IEEE_BEGIN
// Each primitive in its plainest form. W is f64 for every float dtype and i64 for the others, and
// the caller rounds or wraps each result to the node's dtype.
namespace graphdsl::reference::detail {

namespace ir = graphdsl::detail::ir;
namespace ops = graphdsl::detail::ops;
using namespace graphdsl::detail;
using ir::Op;

template <class W>
using Values = xt::xarray<W>;

inline auto extents_of(const Shape& shape) {
  return xt::dynamic_shape<std::size_t>(shape.begin(), shape.end());
}

template <class W>
Values<W> filled(const Shape& shape, W value = 0) {
  return Values<W>(extents_of(shape), value);
}

template <class W>
Values<W> reshaped(Values<W> x, const Shape& shape) {
  x.resize(extents_of(shape));  // The size is the same, so the elements stay.
  return x;
}

/// `x` as [before, axis, after].
template <class W>
Values<W> around(const Values<W>& x, i64 axis) {
  const Shape shape = Shape::of(x.shape());
  return detail::reshaped(x,
                          {shape.size(0, axis), shape[axis], shape.size(axis + 1, shape.rank())});
}

/// Calls `fn(a, i, b)` for each element of a [before, axis, after] array.
template <class W, class Fn>
void for_each(const Values<W>& x, Fn fn) {
  for (std::size_t a = 0; a < x.shape(0); ++a)
    for (std::size_t i = 0; i < x.shape(1); ++i)
      for (std::size_t b = 0; b < x.shape(2); ++b) fn(a, i, b);
}

template <class W>
Values<W> argsort(const Values<W>& x, const ir::Ranking& ranking) {
  const Values<W> keys = detail::around(x, ranking.axis);
  Values<W> y = filled<W>(Shape::of(keys.shape()).with(1, ranking.count));
  std::vector<std::size_t> order(keys.shape(1));
  for (std::size_t a = 0; a < keys.shape(0); ++a) {
    for (std::size_t b = 0; b < keys.shape(2); ++b) {
      std::iota(order.begin(), order.end(), 0);
      std::stable_sort(order.begin(), order.end(), [&](std::size_t i, std::size_t j) {
        const W& low = keys(a, ranking.descending != 0 ? j : i, b);
        const W& high = keys(a, ranking.descending != 0 ? i : j, b);
        return !is_nan(low) && (is_nan(high) || low < high);
      });
      for (std::size_t i = 0; i < y.shape(1); ++i) y(a, i, b) = static_cast<W>(order[i]);
    }
  }
  return y;
}

template <class W>
Values<W> broadcast(const Values<W>& x, const Shape& shape) {
  if (Shape::of(x.shape()) == shape) return x;
  return xt::broadcast(x, extents_of(shape));
}

template <class W>
Values<W> permute(const Values<W>& x, const ir::Permutation& permutation) {
  Shape shape = Shape::of(x.shape());
  Shape strides = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const auto source = static_cast<std::size_t>(permutation.source[axis]);
    shape[axis] = static_cast<i64>(x.shape()[source]);
    strides[axis] = x.strides()[source];
  }
  Values<W> y = filled<W>(shape);
  for (i64 i = 0, size = shape.size(); i < size; ++i) {
    i64 from = 0;
    for (i64 axis = shape.rank() - 1, rest = i; axis >= 0; rest /= shape[axis--])
      from += rest % shape[axis] * strides[axis];
    y.data()[i] = x.data()[from];
  }
  return y;
}

template <class W>
Values<W> reduce(Op op, Values<W> x, ir::Axes axes) {
  const auto combine = ops::combiner_of<W>(op);
  Shape shape = Shape::of(x.shape());
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (!axes.contains(axis)) continue;
    const Values<W> from = detail::around(x, axis);
    shape[axis] = 1;
    Values<W> y = detail::around(filled<W>(shape, op == Op::reduce_prod), axis);
    detail::for_each(from, [&](auto a, auto i, auto b) {
      y(a, 0, b) = i == 0 ? from(a, 0, b) : combine(y(a, 0, b), from(a, i, b));
    });
    x = detail::reshaped(y, shape);
  }
  return x;
}

template <class W>
Values<W> cumsum(const Values<W>& x, i64 axis) {
  Values<W> y = detail::around(x, axis);
  detail::for_each(y, [&](auto a, auto i, auto b) {
    if (i > 0) y(a, i, b) = ops::evaluate<ops::rules::Add>(y(a, i, b), y(a, i - 1, b));
  });
  return y;
}

/// Which position along an axis goes with element (a, i, b) of the smaller of two arrays.
using Position = std::function<i64(std::size_t, std::size_t, std::size_t)>;

template <class W>
Values<W> take(const Values<W>& x, i64 axis, const Shape& shape, const Position& position) {
  const Values<W> from = detail::around(x, axis);
  Values<W> y = detail::around(filled<W>(shape), axis);
  detail::for_each(y, [&](auto a, auto i, auto b) { y(a, i, b) = from(a, position(a, i, b), b); });
  return y;
}

template <class W>
Values<W> put(const Values<W>& x, i64 axis, const Values<W>& values, const Position& position,
              bool adds) {
  const Values<W> from = detail::around(values, axis);
  Values<W> y = detail::around(x, axis);
  detail::for_each(from, [&](auto a, auto i, auto b) {
    W& target = y(a, position(a, i, b), b);
    target = adds ? ops::evaluate<ops::rules::Add>(target, from(a, i, b)) : from(a, i, b);
  });
  return detail::reshaped(y, Shape::of(x.shape()));
}

/// `x` as [batch, rows, columns].
template <class W>
Values<W> matrices(const Values<W>& x, bool transposed) {
  const Values<W> batched = detail::around(x, static_cast<i64>(x.dimension()) - 2);
  return transposed && x.size() > 0 ? detail::permute(batched, {{0, 2, 1}}) : batched;
}

template <class W>
Values<W> matmul(const Values<W>& left, const Values<W>& right, ir::Transposes transposes,
                 const Shape& shape) {
  const Values<W> a = detail::matrices(left, transposes.a != 0);
  const Values<W> b = detail::matrices(right, transposes.b != 0);
  Values<W> y = detail::matrices(filled<W>(shape), false);
  if (a.size() == 0) return y;
  detail::for_each(a, [&](auto batch, auto row, auto k) {
    const W factor = a(batch, row, k);
    const W* from = &b(batch, k, 0);
    W* to = &y(batch, row, 0);
    for (std::size_t column = 0, columns = y.shape(2); column < columns; ++column) {
      to[column] = ops::evaluate<ops::rules::Add>(
          to[column], ops::evaluate<ops::rules::Mul>(factor, from[column]));
    }
  });
  return y;
}

/// Pairs of flat spatial positions that one kernel offset connects.
struct Tap {
  i64 input;
  i64 output;
};

/// The flat input position that an output position reads at a kernel offset, or -1 in the padding.
inline i64 tapped(const ir::Window& window, const Shape& x, const Shape& y, i64 output,
                  i64 offset) {
  i64 input = 0;
  i64 stride = 1;
  for (int i = x.rank() - 3; i >= 0; --i) {
    const i64 at = output % y[2 + i] * window.stride[i] - window.before[i] +
                   offset % window.kernel[i] * window.dilation[i];
    if (at < 0 || at >= x[2 + i]) return -1;
    input += at * stride;
    stride *= x[2 + i];
    output /= y[2 + i];
    offset /= window.kernel[i];
  }
  return input;
}

/// Visits each product of a convolution y = conv(x, w), and adds into the array that `op` makes.
template <class W>
void convolve(Op op, const ir::Window& window, Values<W>& x, Values<W>& w, Values<W>& y) {
  const Shape xs = Shape::of(x.shape());
  const Shape ws = Shape::of(w.shape());
  const Shape ys = Shape::of(y.shape());
  x = detail::around(x, 1);
  w = detail::around(w, 1);
  y = detail::around(y, 1);
  if (x.size() == 0 || y.size() == 0) return;
  for (i64 offset = 0; offset < ws.size(2, ws.rank()); ++offset) {
    std::vector<Tap> taps;
    for (i64 output = 0; output < ys.size(2, ys.rank()); ++output)
      if (const i64 input = tapped(window, xs, ys, output, offset); input >= 0)
        taps.push_back({input, output});
    for (i64 n = 0; n < xs[0]; ++n)
      for (i64 out = 0; out < ws[0]; ++out)
        for (i64 in = 0; in < ws[1]; ++in) {
          W* source = &x(n, out / (ws[0] / window.groups) * ws[1] + in, 0);
          W* target = &y(n, out, 0);
          W& weight = w(out, in, offset);
          for (const auto [input, output] : taps) {
            if (op == Op::conv) target[output] += source[input] * weight;
            if (op == Op::conv_input_grad) source[input] += target[output] * weight;
            if (op == Op::conv_weight_grad) weight += target[output] * source[input];
          }
        }
  }
}

}  // namespace graphdsl::reference::detail
GRAPHDSL_IEEE_END
