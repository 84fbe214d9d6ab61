#include <ceres/jet.h>
#include <ceres/rotation.h>

#include <Eigen/Dense>
#include <memory>

#include "problems.hpp"

namespace bench {
namespace {

template <int Rows, int Columns, class T = float>
using Matrix = Eigen::Matrix<T, Rows, Columns>;
template <int Rows, int Columns, class T = float>
using RowMajor = Eigen::Matrix<T, Rows, Columns, Eigen::RowMajor>;

void reproject(const double* parameters, const double* observed, double* residuals,
               double* jacobian) {
  using Jet = ceres::Jet<double, 12>;
  Jet x[12];
  for (int i = 0; i < 12; ++i) x[i] = Jet{parameters[i], i};
  Jet p[3];
  ceres::AngleAxisRotatePoint(x, x + 9, p);
  const Jet depth = p[2] + x[5];
  const Jet image[] = {-(p[0] + x[3]) / depth, -(p[1] + x[4]) / depth};
  const Jet radius = image[0] * image[0] + image[1] * image[1];
  const Jet scale = x[6] * (1.0 + radius * (x[7] + x[8] * radius));
  for (std::ptrdiff_t i = 0; i < 2; ++i) {
    const Jet residual = scale * image[i] - observed[i];
    residuals[i] = residual.a;
    Matrix<12, 1, double>::Map(jacobian + 12 * i) = residual.v;
  }
}

template <int Count>
Solver reprojections(Reprojections<Count>& p) {
  return [&p] {
    for (std::size_t i = 0; i < Count; ++i)
      reproject(&p.parameters[12 * i], &p.observed[2 * i], &p.residuals[2 * i], &p.out[24 * i]);
  };
}

template <int Rows, int Columns>
struct Parameter {
  Matrix<Rows, Columns> value;
  Matrix<Rows, Columns> mean = Matrix<Rows, Columns>::Zero();
  Matrix<Rows, Columns> square = Matrix<Rows, Columns>::Zero();

  void adam(const Matrix<Rows, Columns>& gradient, float rate, float scale) {
    mean = 0.9F * mean + 0.1F * gradient;
    square = 0.999F * square + 0.001F * gradient.cwiseAbs2();
    value.array() -= rate * mean.array() / (square.array().sqrt() * scale + 1e-8F);
  }
};

/// Samples are columns.
template <int In, int Out>
struct Layer {
  Parameter<Out, In> weight;
  Parameter<Out, 1> bias;

  Layer(const Network& network, int i)
      : weight{RowMajor<Out, In>::Map(network.weights[i].data())},
        bias{Matrix<Out, 1>::Map(network.biases[i].data())} {}

  template <class X>
  Matrix<Out, X::ColsAtCompileTime> operator()(const X& x) const {
    Matrix<Out, X::ColsAtCompileTime> y;
    y.noalias() = weight.value * x;
    return y.colwise() + bias.value;
  }

  template <class X>
  void learn(const X& x, const Matrix<Out, 32>& dy, float rate, float scale) {
    Matrix<Out, In> gradient;
    gradient.noalias() = dy * x.transpose();
    weight.adam(gradient, rate, scale);
    bias.adam(dy.rowwise().sum(), rate, scale);
  }

  /// The gradient before the tanh that gave `x`.
  Matrix<In, 32> back(const Matrix<In, 32>& x, const Matrix<Out, 32>& dy) const {
    Matrix<In, 32> dx;
    dx.noalias() = weight.value.transpose() * dy;
    return dx.array() * (1 - x.array().square());
  }
};

struct Layers {
  Layer<16, 64> first;
  Layer<64, 64> second;
  Layer<64, 4> head;
  float mean_decay = 1;
  float square_decay = 1;

  explicit Layers(const Network& network)
      : first{network, 0}, second{network, 1}, head{network, 2} {}
};

}  // namespace

Solver peer(Reprojections<1>& problem) { return reprojections(problem); }
Solver peer(Reprojections<many>& problem) { return reprojections(problem); }

Solver peer(Policy& problem) {
  return [&problem, net = std::make_shared<Layers>(problem.network)] {
    const Matrix<64, 1> a = net->first(Matrix<16, 1>::Map(problem.x.data())).array().tanh();
    const Matrix<64, 1> b = net->second(a).array().tanh();
    Matrix<4, 1>::Map(problem.out.data()) = net->head(b);
  };
}

Solver peer(Training& problem) {
  return [&problem, net = std::make_shared<Layers>(problem.network)] {
    const auto x = Matrix<16, 32>::Map(problem.x.data());
    const Matrix<64, 32> a = net->first(x).array().tanh();
    const Matrix<64, 32> b = net->second(a).array().tanh();
    const Matrix<4, 32> error = net->head(b) - Matrix<4, 32>::Map(problem.y.data());
    problem.out[0] = error.squaredNorm() / 128;
    const Matrix<4, 32> dy = error / 64;
    const Matrix<64, 32> db = net->head.back(b, dy);
    const Matrix<64, 32> da = net->second.back(a, db);
    // The floors keep these out of the denormals, which are slow.
    net->mean_decay = std::max(net->mean_decay * 0.9F, 1e-20F);
    net->square_decay = std::max(net->square_decay * 0.999F, 1e-20F);
    const float rate = 1e-3F / (1 - net->mean_decay);
    const float scale = 1 / std::sqrt(1 - net->square_decay);
    net->head.learn(b, dy, rate, scale);
    net->second.learn(a, db, rate, scale);
    net->first.learn(x, da, rate, scale);
  };
}

Solver peer(Recurrence& problem) {
  return [&problem] {
    const Matrix<8, 8> w = Matrix<8, 8>::Map(problem.w.data());
    Matrix<8, 1> h = Matrix<8, 1>::Zero();
    for (std::size_t t = 0; t < 64; ++t)
      h = (w * h + Matrix<8, 1>::Map(&problem.x[8 * t])).array().tanh();
    Matrix<8, 1>::Map(problem.out.data()) = h;
  };
}

Solver peer(Chain& problem) {
  return [&problem] {
    RowMajor<4, 4> product = RowMajor<4, 4>::Map(problem.x.data());
    for (std::size_t i = 1; i < 8; ++i) product = product * RowMajor<4, 4>::Map(&problem.x[16 * i]);
    RowMajor<4, 4>::Map(problem.out.data()) = product;
  };
}

Solver peer(Filter& problem) {
  return [&problem] {
    using Square = RowMajor<4, 4, double>;
    const auto f = Square::Map(problem.motion.data());
    const auto h = RowMajor<2, 4, double>::Map(problem.sensor.data());
    const Square p =
        f * Square::Map(problem.covariance.data()) * f.transpose() + 0.01 * Square::Identity();
    const RowMajor<2, 4, double> seen = h * p;
    const Matrix<2, 2, double> spread = seen * h.transpose() + Matrix<2, 2, double>::Identity();
    Square::Map(problem.out.data()) = p - seen.transpose() * (spread.inverse() * seen);
  };
}

}  // namespace bench
