#include <doctest/doctest.h>

#include <bit>
#include <cmath>
#include <graphdsl/backends/cpu/vector_math.hpp>
#include <limits>
#include <vector>

#include <cpu/isas.hpp>

namespace {

namespace simd = graphdsl::cpu::detail;
using Limits = std::numeric_limits<float>;

/// The special values, and floats spread evenly over all bit patterns.
std::vector<float> samples() {
  std::vector<float> x{0.0F,
                       -0.0F,
                       1,
                       -1,
                       0.5F,
                       2.5F,
                       88.72F,
                       88.73F,
                       Limits::max(),
                       Limits::infinity(),
                       -Limits::infinity()};
  for (std::uint64_t bits = 0; bits <= 0xFFFFFFFF; bits += 30011)
    x.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
  x.resize(x.size() / 16 * 16);
  return x;
}

/// Infinite for a wrong NaN or infinity. Results at the edge of the denormals may be zero.
double ulps(float got, double exact) {
  const auto rounded = static_cast<float>(exact);
  if (std::isnan(rounded)) return std::isnan(got) ? 0 : INFINITY;
  if (std::isinf(rounded) || !std::isfinite(got)) return got == rounded ? 0 : INFINITY;
  const double tiny = 1.5 * Limits::min();
  if (std::abs(exact) < tiny) return std::abs(got - exact) < tiny ? 0 : INFINITY;
  return std::abs(got - exact) / std::ldexp(1.0, std::ilogb(exact) - 23);
}

template <class Function>
struct Map {
  template <class Tag>
  GRAPHDSL_INLINE static void run(const float* x, float* y, std::size_t count) {
    using V = simd::Floats<Tag>;
    for (std::size_t i = 0; i < count; i += V::lanes) Function{}(V::load(x + i)).store(y + i);
  }
};

template <class Function>
double worst_ulps(Function, double (*exact)(double)) {
  static const std::vector<float> x = samples();
  std::vector<float> y(x.size());
  double worst = 0;
  for (const auto isa : available_isas()) {
    simd::dispatch<Map<Function>>(isa, x.data(), y.data(), x.size());
    for (std::size_t i = 0; i < x.size(); ++i) worst = std::max(worst, ulps(y[i], exact(x[i])));
  }
  return worst;
}

#define VECTOR(name) [](const auto& x) GRAPHDSL_INLINE_LAMBDA { return simd::name(x); }

}  // namespace

TEST_CASE("vector functions of f32 stay within their stated errors on every instruction set") {
  CHECK(worst_ulps(VECTOR(exp), std::exp) <= 1.5);
  CHECK(worst_ulps(VECTOR(log), std::log) <= 1.5);
  CHECK(worst_ulps(VECTOR(log1p), std::log1p) <= 1.5);
  CHECK(worst_ulps(VECTOR(erf), std::erf) <= 1.5);
  CHECK(worst_ulps(VECTOR(expm1), std::expm1) <= 2);
  CHECK(worst_ulps(VECTOR(tanh), std::tanh) <= 2.5);
  CHECK(worst_ulps(VECTOR(sin), std::sin) <= 2.5);
  CHECK(worst_ulps(VECTOR(cos), std::cos) <= 2.5);
  CHECK(worst_ulps(VECTOR(sigmoid), [](double x) { return 1 / (1 + std::exp(-x)); }) <= 2.5);
}

TEST_CASE("vector rounding is exact") {
  CHECK(worst_ulps(VECTOR(floor), std::floor) == 0);
  CHECK(worst_ulps(VECTOR(ceil), std::ceil) == 0);
  CHECK(worst_ulps(VECTOR(round), std::nearbyint) == 0);
}
