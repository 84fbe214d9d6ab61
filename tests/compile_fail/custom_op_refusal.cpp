#include <graphdsl/dsl.hpp>

namespace gd = graphdsl;
using gd::f32, gd::Tensor;

struct Trace {
  static constexpr const char* name = "trace";
  static constexpr gd::TypeOrRefusal infer(gd::TensorType x) {
    if (x.shape.rank() != 2) return "it needs a matrix";
    return gd::TensorType{x.dtype, {}};
  }
  static void kernel(gd::KernelOutput, gd::KernelInput);
};

inline constexpr auto program = gd::capture([](gd::Graph& g) {
  g.output("y", gd::custom<Trace>(g.input<f32, 3>("x")));  // error: trace: it needs a | f32[3]
});
