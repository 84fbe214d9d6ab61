// Extends the library from outside: an op with its own shape rule, kernel and gradient, and a
// function whose gradient is replaced.

#include <algorithm>
#include <cmath>
#include <graphdsl/graphdsl.hpp>

#include "common/print.hpp"

namespace gd = graphdsl;
using gd::AnyTensor, gd::f64, gd::Tensor;

/// Lambert's W for x >= 0: the w for which w exp(w) = x. The kernel iterates until it is done,
/// and the gradient comes from the equation, not from the iterations.
struct LambertW {
  static constexpr const char* name = "lambert_w";

  static constexpr gd::TypeOrRefusal infer(gd::TensorType x) {
    if (x.dtype != gd::DType::f64) return "it needs f64";
    return x;
  }

  static void kernel(gd::KernelOutput y, gd::KernelInput x) {
    std::ranges::transform(x.values<f64>(), y.values<f64>().begin(), [](f64 value) {
      // Newton's method, which descends from this start until rounding stops it.
      for (f64 w = std::log1p(value);;) {
        const f64 next = w - (w - value * std::exp(-w)) / (1 + w);
        if (!(next < w)) return w;
        w = next;
      }
    });
  }

  static constexpr AnyTensor gradient(AnyTensor dy, AnyTensor w, AnyTensor x) {
    return dy / (x + exp(w));
  }
};

/// Rounds, but lets the gradient pass as if it did not.
inline constexpr auto round_through = gd::custom_gradient(
    [](auto x) { return round(x); }, [](auto dy, auto /*y*/, auto /*x*/) { return dy; });

inline constexpr auto derivatives = gd::capture([](gd::Graph& g) {
  Tensor x = g.input<f64, 3>("x");
  Tensor w = gd::custom<LambertW>(x);
  Tensor slope = gd::grad(sum(w), x);
  g.output("w", stack<1>(w, slope, gd::grad(sum(slope), x)));
  g.output("rounded", gd::grad(sum(square(round_through(x))), x));
});

int main() {
  const f64 e = std::exp(1.0);
  const std::array x{0.0, e, 2 * e * e};  // W is 0, 1 and 2.
  const auto out = gd::Session{derivatives}.run(gd::feed<"x">(x));

  bool exact = true;
  const auto& found = out.get<"w">();
  for (int w = 0; w < 3; ++w) {
    const f64 slope = std::exp(-w) / (1 + w);
    const std::array<f64, 3> expected{1.0 * w, slope, -slope * slope * (2 + w) / (1 + w)};
    for (int i = 0; i < 3; ++i) exact = exact && std::abs(found(w, i) - expected[i]) < 1e-12;
    exact = exact && out.get<"rounded">()(w) == 2 * std::round(x[w]);
    fmt::print("x {:7.4f}:  W {:.6f}  W' {:.6f}  W'' {:9.6f}  gradient of round(x)^2 {}\n", x[w],
               found(w, 0), found(w, 1), found(w, 2), out.get<"rounded">()(w));
  }
  fmt::print("{} the closed forms to 1e-12\n", exact ? "equal to" : "NOT equal to");
  return exact ? 0 : 1;
}
