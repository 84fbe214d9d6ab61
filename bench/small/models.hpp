#pragma once

#include <graphdsl/dsl.hpp>

#include "problems.hpp"

// The small problems in graphdsl, but for the two networks.
namespace bench {

namespace gd = graphdsl;
using gd::f32, gd::f64, gd::Tensor;

constexpr auto reproject(const Tensor<f64, 12>& parameters, const Tensor<f64, 2>& observed) {
  const auto [turn, shift, focal, near_term, far_term, point] =
      split<0, 3, 3, 1, 1, 1, 3>(parameters);
  Tensor angle = sqrt(sum(square(turn)));
  Tensor axis = turn / angle;
  Tensor turned = point * cos(angle) + cross(axis, point) * sin(angle) +
                  axis * (sum(axis * point) * (1 - cos(angle)));
  const auto [across, depth] = split<0, 2, 1>(turned + shift);
  Tensor image = -across / depth;
  Tensor radius = sum(square(image));
  Tensor residuals = focal * (1 + radius * (near_term + far_term * radius)) * image - observed;
  return std::pair{residuals, gd::jacobian(residuals, parameters)};
}

inline constexpr auto one_reprojection = [](gd::Graph& g) {
  const auto [residuals, jacobian] =
      reproject(g.input<f64, 12>("parameters"), g.input<f64, 2>("observed"));
  g.output("residuals", residuals);
  g.output("out", jacobian);
};

inline constexpr auto many_reprojections = [](gd::Graph& g) {
  const std::pair rows{g.input<f64, many, 12>("parameters"), g.input<f64, many, 2>("observed")};
  const auto [residuals, jacobians] =
      gd::vmap(rows, [](auto row) { return reproject(row.first, row.second); });
  g.output("residuals", residuals);
  g.output("out", jacobians);
};

inline constexpr auto recurrence = [](gd::Graph& g) {
  Tensor w = g.input<f32, 8, 8>("w");
  const auto step = [&](Tensor<f32, 8> h, Tensor<f32, 8> x) {
    Tensor next = tanh(matmul(h, w) + x);
    return std::pair{next, std::tuple{}};
  };
  g.output("out", gd::scan(g.zeros<f32, 8>(), g.input<f32, 64, 8>("x"), step).first);
};

inline constexpr auto chain = [](gd::Graph& g) {
  const auto [a, b, c, d, e, f, h, i] = chunk<0, 8>(g.input<f32, 32, 4>("x"));
  Tensor product = a;
  for (const Tensor<f32, 4, 4>& factor : {b, c, d, e, f, h, i}) product = matmul(product, factor);
  g.output("out", product);
};

inline constexpr auto filter = [](gd::Graph& g) {
  Tensor f = g.input<f64, 4, 4>("motion");
  Tensor h = g.input<f64, 2, 4>("sensor");
  Tensor p =
      matmul(matmul(f, g.input<f64, 4, 4>("covariance")), transpose(f)) + 0.01 * gd::eye<f64, 4>(g);
  Tensor seen = matmul(h, p);
  Tensor spread = matmul(seen, transpose(h)) + gd::eye<f64, 2>(g);
  g.output("out", p - matmul(transpose(seen), solve(spread, seen)));
};

}  // namespace bench
