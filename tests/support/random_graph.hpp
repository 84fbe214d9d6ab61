#pragma once

#include <cstdint>
#include <graphdsl/ops/all.hpp>
#include <graphdsl/runtime/host_tensor.hpp>
#include <random>
#include <vector>

namespace graphdsl::testing {

/// Seeded choices that are the same with every standard library.
template <class Engine>
class DiceOf {
 public:
  constexpr explicit DiceOf(std::uint64_t seed) : engine_{seed} {}

  constexpr i64 below(i64 end) {
    return static_cast<i64>(engine_() % static_cast<std::uint64_t>(end));
  }
  /// In [-1, 1).
  double real() { return static_cast<double>(engine_() >> 40) * 0x1p-23 - 1; }

  /// One to three extents that straddle the vector widths.
  constexpr Shape shape() {
    constexpr i64 extents[] = {1, 2, 3, 5, 7, 8, 16, 17, 33};
    Shape drawn;
    for (i64 rank = 1 + below(3); rank > 0; --rank) drawn.push(extents[below(rank == 1 ? 9 : 5)]);
    return drawn;
  }

  /// Floats in [-1, 1), or with `whole` small integers, which every dtype holds exactly.
  HostTensor tensor(const TensorType& type, bool whole = false) {
    HostTensor drawn{type};
    visit_dtype(type.dtype, [&]<class T>(T) {
      for (T& value : drawn.values<T>())
        value = detail::convert<T>(whole || !FloatElement<T> ? static_cast<double>(below(7) - 2)
                                                             : real());
    });
    return drawn;
  }

 private:
  Engine engine_;
};

using Dice = DiceOf<std::mt19937_64>;

/// An engine for constant expressions.
struct SplitMix {
  std::uint64_t state;

  constexpr std::uint64_t operator()() {
    std::uint64_t z = state += 0x9E3779B97F4A7C15U;
    z = (z ^ z >> 30U) * 0xBF58476D1CE4E5B9U;
    z = (z ^ z >> 27U) * 0x94D049BB133111EBU;
    return z ^ z >> 31U;
  }
};

/// Grows a seeded tangle of ops from tensors of one dtype, inside `gd::build` or, with
/// `SplitMix`, inside `gd::capture`.
///
/// A `smooth` graph of floats is differentiable, and its values stay near 1. An `exact` graph of
/// any number type keeps small integers whole, so two executors must agree on it bit for bit.
///
///     RandomGraph graph{seed, {x, w}};
///     graph.grow(30);
///     g.output("dx", gd::grad(graph.loss(), x));
template <class Engine>
class RandomGraphOf {
 public:
  enum Style { smooth, exact };

  constexpr RandomGraphOf(std::uint64_t seed, std::vector<AnyTensor> sources, Style style = smooth)
      : dice_{seed}, values_{std::move(sources)}, style_{style} {}

  constexpr void grow(int steps) {
    for (int i = 0; i < steps; ++i) {
      const AnyTensor grown = step(pick());
      if (grown.size() <= largest) values_.push_back(grown);
    }
  }

  /// The sources, and then all that has grown from them.
  [[nodiscard]] constexpr const std::vector<AnyTensor>& values() const { return values_; }
  constexpr void add(const AnyTensor& value) { values_.push_back(value); }

  /// One of the values, and usually a recent one.
  constexpr AnyTensor pick() {
    const auto count = static_cast<i64>(values_.size());
    return values_[count - 1 - dice_.below(count > 3 && dice_.below(3) > 0 ? 3 : count)];
  }

  /// One of the values, cut, repeated or reshaped to `shape`.
  constexpr AnyTensor pick(const Shape& shape) {
    for (int attempt = 0; attempt < 4; ++attempt)
      if (const AnyTensor x = pick(); x.shape() == shape) return x;
    AnyTensor flat = ops::reshape(pick(), {-1});
    const i64 copies = (shape.size() + flat.size() - 1) / flat.size();
    flat = ops::reshape(ops::broadcast_to(flat, {copies, flat.size()}), {-1});
    const i64 start = dice_.below(flat.size() - shape.size() + 1);
    return ops::reshape(ops::slice(flat, 0, start, start + shape.size()), shape);
  }

  /// A scalar that depends on every value.
  [[nodiscard]] constexpr AnyTensor loss() const {
    AnyTensor total = ops::mean(ops::sin(values_[0]));
    for (std::size_t i = 1; i < values_.size(); ++i)
      total = total + ops::mean(ops::sin(values_[i]));
    return total;
  }

 private:
  static constexpr i64 largest = 4000;

  constexpr AnyTensor step(const AnyTensor& x) {
    const i64 kind = dice_.below(16);
    if (kind < 3) return style_ == smooth ? curve(x) : corner(x);
    if (kind < 8 || x.rank() == 0) return combine(x);
    const i64 axis = dice_.below(x.rank());
    if (kind < 11) return rearrange(x, axis);
    if (kind < 13) return reduce(x, axis);
    return kind < 14 ? index(x, axis) : multiply(x);
  }

  [[nodiscard]] constexpr AnyTensor tamed(const AnyTensor& x) const {
    if (style_ == smooth) return ops::sin(x);
    return ops::minimum(x.dtype() == DType::u8 ? x : ops::maximum(x, -5), 5);
  }

  constexpr AnyTensor curve(const AnyTensor& x) {
    switch (dice_.below(13)) {
      case 0: return ops::tanh(x);
      case 1: return ops::sigmoid(x);
      case 2: return ops::exp(-ops::square(x));
      case 3: return ops::log(ops::square(x) + 0.5);
      case 4: return ops::sqrt(ops::square(x) + 0.25) - 1;
      case 5: return ops::rsqrt(ops::square(x) + 1);
      case 6: return ops::erf(x);
      case 7: return ops::cos(x);
      case 8: return ops::relu(x + 0.123);
      case 9: return ops::gelu(x, dice_.below(2) == 0 ? GeluForm::erf : GeluForm::tanh);
      case 10: return ops::log1p(ops::square(x));
      case 11: return ops::expm1(ops::cos(x));
      default:
        return ops::pow(ops::sigmoid(x) + 0.25, 0.5 * static_cast<double>(1 + dice_.below(6)));
    }
  }

  constexpr AnyTensor corner(const AnyTensor& x) {
    const auto other = static_cast<DType>(dice_.below(9));
    switch (dice_.below(5)) {
      case 0: return ops::abs(-x);
      case 1: return ops::relu(x);
      case 2: return ops::floor(x / 2);
      case 3: return ops::cast((!(x < 1)) | ((x <= 2) & (x == 0)), x.dtype());
      default: return tamed(ops::cast(ops::cast(x, other), x.dtype()));
    }
  }

  constexpr AnyTensor combine(const AnyTensor& x) {
    Shape shape = x.shape();
    if (x.rank() > 0 && dice_.below(3) == 0) shape[dice_.below(x.rank())] = 1;
    if (dice_.below(4) == 0) shape = shape.axes(dice_.below(x.rank() + 1), x.rank());
    const AnyTensor y = pick(shape);
    switch (dice_.below(6)) {
      case 0: return style_ == smooth ? (x + y) * 0.6 : tamed(x + y);
      case 1: return tamed(y - x);
      case 2: return tamed(x * y);
      case 3: return style_ == smooth ? x / (ops::square(y) + 1) : ops::minimum(x, y);
      case 4: return ops::maximum(x, style_ == smooth ? y * 0.7 + 0.0321 : y);
      default: return ops::where(style_ == smooth ? y > 0.2345 : y > x, x, y);
    }
  }

  constexpr AnyTensor rearrange(const AnyTensor& x, i64 axis) {
    const i64 extent = x.size(axis);
    const i64 start = dice_.below(extent);
    const i64 step = 1 + dice_.below(2);
    switch (dice_.below(8)) {
      case 0: return ops::transpose(x, axis, dice_.below(x.rank()));
      case 1: return ops::flatten(x, axis, axis + dice_.below(x.rank() - axis));
      case 2: return ops::slice(x, axis, start, extent, step);
      case 3: return ops::flip(x, {axis});
      case 4:
        return detail::ops::strided_pad(x, {axis, start, step},
                                        start + extent * step + dice_.below(2));
      case 5: return ops::concat({x, pick(x.shape().with(axis, step))}, axis);
      case 6:
        return x.rank() < 4
                   ? ops::broadcast_to(ops::unsqueeze(x, axis), x.shape().inserted(axis, 3))
                   : x;
      default: return ops::reshape(x, {x.size() / extent, extent});
    }
  }

  constexpr AnyTensor reduce(const AnyTensor& x, i64 axis) {
    Shape axes{axis};
    if (axis + 2 < x.rank() && dice_.below(2) == 0) axes.push(axis + 2);
    if (dice_.below(6) == 0) axes = {};
    const bool keep = dice_.below(2) == 0;
    const auto same = [&](const AnyTensor& y) { return tamed(ops::cast(y, x.dtype())); };
    switch (dice_.below(style_ == smooth ? 8 : 5)) {
      case 0: return style_ == smooth ? ops::mean(x, axes, keep) : same(ops::sum(x, axes, keep));
      case 1: return ops::max(x, axes, keep);
      case 2: return ops::min(x, axes, keep);
      case 3:
        return same(style_ == smooth ? ops::cumsum(x / x.size(axis), axis) : ops::cumsum(x, axis));
      case 4:
        return style_ == smooth ? ops::prod(ops::sin(x) / x.size() + 1, axes, keep)
                                : same(ops::argmax(x, {axis}, keep));
      case 5: return ops::softmax(x, dice_.below(2) == 0 ? axis : -1);
      case 6: return ops::log_softmax(x, dice_.below(2) == 0 ? axis : -1) * 0.25;
      default: return detail::ops::standardize(x, 0.25, keep);
    }
  }

  constexpr AnyTensor indices(const AnyTensor& near, const Shape& shape, i64 end) {
    std::vector<i32> drawn(shape.size());
    for (i32& index : drawn) index = static_cast<i32>(dice_.below(end));
    const AnyTensor made = detail::ops::constant(near.owner(), shape, drawn.data());
    return dice_.below(2) == 0 ? made : ops::cast(made, DType::i64);
  }

  constexpr AnyTensor index(const AnyTensor& x, i64 axis) {
    const i64 extent = x.size(axis);
    const i64 count = 1 + dice_.below(extent);
    const Shape part = x.shape().with(axis, count);
    const i64 kind = dice_.below(6);
    const AnyTensor at = kind < 2   ? indices(x, {count}, extent)
                         : kind < 4 ? indices(x, part, extent)
                                    : indices(x, {}, extent - count + 1);
    switch (kind) {
      case 0: return ops::index_select(x, at, axis);
      case 1: return tamed(ops::index_add(x, at, pick(part), axis));
      case 2: return ops::gather(x, at, axis);
      case 3: return tamed(ops::scatter_add(x, at, pick(part), axis));
      case 4: return ops::slice_at(x, at, axis, count);
      default: return ops::update_slice(x, at, pick(part), axis);
    }
  }

  constexpr AnyTensor multiply(const AnyTensor& x) {
    const i64 columns = dice_.shape()[-1];
    const i64 depth = x.size(-1);
    const Shape batch = dice_.below(2) == 0 ? x.shape().axes(0, x.rank() - 2) : Shape{};
    if (batch.size() * depth * columns > largest) return x;
    const bool swapped = dice_.below(2) == 0;
    AnyTensor right =
        pick(batch.followed_by(swapped ? Shape{columns, depth} : Shape{depth, columns}));
    if (style_ == smooth) right = right / depth;
    AnyTensor y = ops::matmul(x, swapped ? ops::transpose(right) : right);
    if (dice_.below(2) == 0) y = y + pick({columns});
    if (dice_.below(2) == 0) y = pick(y.shape()) + y;
    return tamed(style_ == exact && dice_.below(2) == 0 ? ops::relu(y) : y);
  }

  DiceOf<Engine> dice_;
  std::vector<AnyTensor> values_;
  Style style_;
};

using RandomGraph = RandomGraphOf<std::mt19937_64>;

}  // namespace graphdsl::testing
