#pragma once

#include <graphdsl/io/onnx/operators/layout.hpp>
#include <graphdsl/io/onnx/operators/resampling.hpp>

GRAPHDSL_IEEE_BEGIN
// Operators that sample an image at new positions.
namespace graphdsl::onnx::detail::importing {

inline Resampling resampling_of(const Call& c) {
  const bool bilinear = c.text("mode", "") == "bilinear";
  const int mode = bilinear ? 1 : c.choice("mode", {"nearest", "linear", "cubic"});
  Resampling how{static_cast<Resampling::Mode>(mode), Resampling::before_opset_11,
                 Resampling::asymmetric};
  if (c.opset < 11 || c.node.op_type == "Upsample") return how;
  how.rounding = static_cast<Resampling::Rounding>(
      c.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}));
  how.coordinates = static_cast<Resampling::Coordinates>(
      c.choice("coordinate_transformation_mode",
               {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}));
  how.cubic_a = c.real("cubic_coeff_a", -0.75F);
  how.antialias = c.flag("antialias") && how.mode != Resampling::nearest;
  how.exclude_outside = c.flag("exclude_outside") && how.mode != Resampling::nearest;
  return how;
}

inline std::vector<f64> resize_scales(const Call& c) {
  if (const Attribute* scales = c.find("scales"))
    return {scales->floats.begin(), scales->floats.end()};
  const int input = c.opset < 11 || c.node.op_type == "Upsample" ? 1 : 2;
  return c.has(input) && c[input].size() > 0 ? c.known_values<f64>(input) : std::vector<f64>{};
}

/// Gives each axis the same scale, as `keep_aspect_ratio_policy` asks.
inline void keep_aspect_ratio(const Call& c, std::vector<ResizedAxis>& resized) {
  const int policy = c.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == 0) return;
  const auto [least, most] = std::ranges::minmax(resized, {}, &ResizedAxis::scale);
  for (ResizedAxis& axis : resized) {
    axis.scale = policy == 1 ? least.scale : most.scale;
    axis.to = convert<i64>(axis.scale * static_cast<f64>(axis.from) + 0.5);
  }
}

inline AnyTensor picked(const Call& c, const AnyTensor& x, int at, const Resampling& how,
                        const ResizedAxis& axis) {
  std::vector<i32> positions;
  for (i64 i = 0; i < axis.to; ++i) {
    const f64 nearest = nearest_to(source_of(how, axis, i), how.rounding, axis.scale);
    positions.push_back(std::clamp(convert<i32>(nearest), 0, static_cast<i32>(axis.from - 1)));
  }
  return ops::index_select(x, c.constant(positions), at);
}

inline AnyTensor blended(const Call& c, const AnyTensor& x, int at, const Resampling& how,
                         const ResizedAxis& axis) {
  constexpr i32 far_outside = 1 << 30;
  std::vector<i32> below;
  std::vector<f64> fractions;
  for (i64 i = 0; i < axis.to; ++i) {
    const f64 source = source_of(how, axis, i);
    below.push_back(std::clamp(convert<i32>(std::floor(source)), -far_outside, far_outside));
    fractions.push_back(source - std::floor(source));
  }
  const f64 width = how.antialias ? std::max(1 / axis.scale, 1.0) : 1;
  return ops::resample(x, at, {c.constant(below), c.along(x, x.rank() - 1, fractions)},
                       {how.mode == Resampling::cubic, how.cubic_a, width, how.exclude_outside});
}

inline AnyTensor resampled(const Call& c, const AnyTensor& x, int at, const Resampling& how,
                           const ResizedAxis& axis) {
  if (axis.to == 0) return ops::strided_slice(x, {at, 0, 1}, 0);
  if (!(axis.scale > 0) || axis.to < 0 || axis.from == 0) {
    reject("axis {} of {} cannot be scaled by {}", at, Call::name(x), axis.scale);
  }
  within_budget(axis.to);
  within_budget(axis.from);
  const AnyTensor y =
      how.mode == Resampling::nearest ? picked(c, x, at, how, axis) : blended(c, x, at, how, axis);
  if (how.coordinates != Resampling::tf_crop_and_resize) return y;
  std::vector<f64> outside;
  for (i64 i = 0; i < axis.to; ++i) {
    const f64 source = source_of(how, axis, i);
    outside.push_back(source < 0 || source > static_cast<f64>(axis.from - 1) ? 1 : 0);
  }
  return ops::where(c.along(y, at, outside) == 1, c.real("extrapolation_value", 0), y);
}

inline AnyTensor resize(const Call& c) {
  const Resampling how = resampling_of(c);
  const std::vector<f64> scales = resize_scales(c);
  const Integers sizes = scales.empty() ? c.known_values<i64>(3) : Integers{};
  const std::size_t count = scales.size() + sizes.size();
  const Integers axes = axes_or_first(c.integers("axes"), count, c[0].rank());
  const bool crops = how.coordinates == Resampling::tf_crop_and_resize;
  const std::vector<f64> region = crops ? c.known_values<f64>(1) : std::vector<f64>{};
  if (count == 0 || (c.find("axes") == nullptr && std::ssize(axes) != c[0].rank()) ||
      (crops && region.size() != 2 * count)) {
    reject("the scales, sizes or region do not fit {}", Call::name(c[0]));
  }

  std::vector<ResizedAxis> resized;
  for (std::size_t i = 0; i < count; ++i) {
    ResizedAxis& axis = resized.emplace_back(ResizedAxis{c[0].size(axes[i])});
    if (crops) {
      axis.crop_start = region[i];
      axis.crop_end = region[count + i];
    }
    const auto from = static_cast<f64>(axis.from);
    // The product is rounded to f32 first, as the scale was: 0.7 of 10 is 7.
    const f32 length = scales.empty() ? 0 : static_cast<f32>(from * scales[i]);
    axis.to = scales.empty() ? sizes[i] : convert<i64>(length);
    axis.scale = scales.empty() ? static_cast<f64>(axis.to) / from : scales[i];
    if (how.coordinates == Resampling::align_corners && length != std::floor(length) &&
        c.opset < 19 && c.producer != "pytorch") {
      refuse(
          "align_corners with a fractional length is not supported before opset 19: releases "
          "of ONNX disagree on it; give sizes instead of scales");
    }
  }
  if (scales.empty()) keep_aspect_ratio(c, resized);

  const bool blends = how.mode != Resampling::nearest && !is_float(c[0].dtype());
  AnyTensor x = blends ? ops::cast(c[0], DType::f64) : ops::widen(c[0]);
  // The last axis goes first, so that the larger copies move whole rows.
  for (std::size_t i = count; i-- > 0;) {
    if (resized[i].scale == 1 && !crops) continue;
    x = resampled(c, x, static_cast<int>(axes[i]), how, resized[i]);
  }
  return ops::cast(blends ? ops::round(x) : x, c[0].dtype());
}

/// Samples along one axis of an image, at positions that are known only at run time.
class GridAxis {
 public:
  struct Term {
    AnyTensor index;
    AnyTensor weight;
  };

  GridAxis(const Call& c, i64 extent)
      : extent_{static_cast<f64>(extent)},
        margin_{c.flag("align_corners") ? 0 : 0.5},
        padding_{c.choice("padding_mode", {"zeros", "border", "reflection"})},
        mode_{c.choice("mode", {"linear", "bilinear", "cubic", "bicubic", "nearest"}) / 2} {}

  /// `unit` runs from -1 to 1 across the image.
  std::vector<Term> terms(const AnyTensor& unit) const {
    const AnyTensor given = (unit + 1) * ((extent_ - 1) / 2 + margin_) - margin_;
    const AnyTensor position = mode_ == cubic ? given : confined(given);
    if (mode_ == nearest) return {term(ops::round(position), ops::ones_like(unit))};
    const AnyTensor below = ops::floor(position);
    const AnyTensor t = position - below;
    if (mode_ == linear) return {term(below, 1 - t), term(below + 1, t)};
    const auto nearby = [](const AnyTensor& d) { return (d * 1.25 - 2.25) * d * d + 1; };
    const auto distant = [](const AnyTensor& d) { return (((d - 5) * d + 8) * d - 4) * -0.75; };
    return {term(confined(below - 1), distant(t + 1)), term(confined(below), nearby(t)),
            term(confined(below + 1), nearby(1 - t)), term(confined(below + 2), distant(2 - t))};
  }

 private:
  enum { linear, cubic, nearest };
  enum { zeros, border, reflection };

  AnyTensor confined(AnyTensor position) const {
    if (padding_ == zeros) return position;
    if (const f64 period = 2 * (extent_ - 1 + 2 * margin_); padding_ == reflection && period > 0) {
      const AnyTensor shifted = position + margin_;
      position = ops::abs(shifted - ops::round(shifted / period) * period) - margin_;
    }
    return clamp(position, 0, extent_ - 1);
  }

  Term term(const AnyTensor& position, const AnyTensor& weight) const {
    const AnyTensor inside = (position >= 0) & (position <= extent_ - 1);
    return {ops::cast(ops::where(inside, position, 0), DType::i64), ops::where(inside, weight, 0)};
  }

  f64 extent_;
  f64 margin_;
  int padding_;
  int mode_;
};

inline AnyTensor grid_sample(const Call& c) {
  const Shape image = c[0].shape();
  const Shape grid = c.ranked(1, image.rank()).shape();
  const int spatial = image.rank() - 2;
  if (spatial < 1 || spatial > 3 || grid[-1] != spatial || grid[0] != image[0]) {
    reject("a grid of {} does not fit {}", Call::name(c[1]), Call::name(c[0]));
  }
  ops::require_float("GridSample", c[0]);
  const AnyTensor x = ops::flatten(ops::widen(c[0]), 2);
  const i64 points = grid.size(1, spatial + 1);
  const AnyTensor units = ops::reshape(ops::cast(c[1], x.dtype()), {grid[0], 1, points, spatial});
  std::vector<GridAxis::Term> corners{
      {ops::full(c.builder, {DType::i64, {}}, 0), ops::scalar_like(x, 1)}};
  for (int i = 0; i < spatial; ++i) {
    std::vector<GridAxis::Term> finer;
    const auto terms = GridAxis{c, image[2 + i]}.terms(ops::select(units, 3, spatial - 1 - i));
    for (const auto& [index, weight] : corners) {
      for (const GridAxis::Term& term : terms)
        finer.push_back({index * image[2 + i] + term.index, weight * term.weight});
    }
    corners = std::move(finer);
  }
  AnyTensor y = ops::scalar_like(x, 0);
  for (const auto& [index, weight] : corners)
    y = y + ops::gather(x, ops::broadcast_to(index, x.shape().with(2, points)), 2) * weight;
  const Shape shape = image.axes(0, 2).followed_by(grid.axes(1, spatial + 1));
  return ops::cast(ops::reshape(y, shape), c[0].dtype());
}

inline AnyTensor affine_grid(const Call& c) {
  const Shape size = Shape::of(c.known_values<i64>(1));
  const Shape space = size.axes(2, max_rank);
  const AnyTensor theta = ops::widen(c.ranked(0, 3));
  const int spatial = space.rank();
  if (theta.shape() != Shape{size[0], spatial, spatial + 1}) {
    reject("{} does not transform an image of {}", Call::name(theta), to_string(size));
  }
  const auto column = [&](int i) {
    return ops::reshape(ops::select(theta, 2, i),
                        ones(spatial).inserted(0, size[0]).followed_by({spatial}));
  };
  AnyTensor grid = column(spatial);
  for (int i = 0; i < spatial; ++i) {
    const auto extent = static_cast<f64>(space[i]);
    const AnyTensor index = ops::positions(c.builder, theta.dtype(), space.followed_by({1}), i);
    const AnyTensor unit = c.flag("align_corners") ? index * (2 / std::max(extent - 1, 1.0)) - 1
                                                   : (index * 2 + 1) / extent - 1;
    grid = grid + unit * column(spatial - 1 - i);
  }
  return ops::cast(grid, c[0].dtype());
}

inline constexpr Operator resize_operators[] = {
    {"AffineGrid", affine_grid, "align_corners"},
    {"GridSample", grid_sample, "align_corners mode padding_mode"},
    {"Resize", resize,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
     "extrapolation_value keep_aspect_ratio_policy mode nearest_mode"},
    {"Upsample", resize, "mode scales"},
};

}  // namespace graphdsl::onnx::detail::importing
GRAPHDSL_IEEE_END
