#pragma once

#include <array>
#include <functional>
#include <vector>

// The data of each small problem. Matrices are row-major, and all results go to `out`.
namespace bench {

/// A camera is a rotation's axis times its angle, a translation, a focal length and two radial
/// terms. The point's three coordinates follow it.
template <int Count>
struct Reprojections {
  std::vector<double> parameters = std::vector<double>(Count * 12);
  std::vector<double> observed = std::vector<double>(Count * 2);
  std::vector<double> residuals = std::vector<double>(Count * 2);
  std::vector<double> out = std::vector<double>(Count * 24);  ///< The Jacobians.
};

inline constexpr int many = 10'000;

/// 16 inputs, two layers of 64 with tanh, and 4 outputs. Weights are [out, in].
struct Network {
  std::array<std::vector<float>, 3> weights;
  std::array<std::vector<float>, 3> biases;
};

struct Policy {
  Network network;
  std::array<float, 16> x;
  std::array<float, 4> out;
};

struct Training {
  Network network;
  std::array<float, 32 * 16> x;
  std::array<float, 32 * 4> y;
  std::array<float, 1> out;  ///< The loss.
};

/// h = tanh(h w + x[t]) from zeros, for 64 steps.
struct Recurrence {
  std::array<float, 8 * 8> w;
  std::array<float, 64 * 8> x;
  std::array<float, 8> out;
};

/// The product of eight 4 by 4 matrices.
struct Chain {
  std::array<float, 8 * 16> x;
  std::array<float, 16> out;
};

/// The covariance after one step of a Kalman filter with 4 states and 2 measurements.
struct Filter {
  std::array<double, 16> covariance;
  std::array<double, 16> motion;
  std::array<double, 8> sensor;
  std::array<double, 16> out;
};

/// Solves its problem once.
using Solver = std::function<void()>;

// By Ceres' Jets, or by Eigen's matrices of fixed size with a backward pass written by hand.
Solver peer(Reprojections<1>& problem);
Solver peer(Reprojections<many>& problem);
Solver peer(Policy& problem);
Solver peer(Training& problem);
Solver peer(Recurrence& problem);
Solver peer(Chain& problem);
Solver peer(Filter& problem);

}  // namespace bench
