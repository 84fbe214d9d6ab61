#include <cpu/compare.hpp>

namespace gd = graphdsl;
namespace ops = gd::detail::ops;
using gd::AnyTensor, gd::DType, gd::f32, gd::f64, gd::i32, gd::Tensor;
using gd::testing::check_against_reference;

namespace {

constexpr auto training = gd::capture([](gd::Graph& g) {
  gd::nn::Linear<19, 33> first{g / "first"};
  gd::nn::LayerNorm<33> norm{g / "norm"};
  gd::nn::Linear<33, 5> last{g / "last"};
  Tensor labels = abs(g.input<i32, 7>("labels"));
  Tensor h = first(g.input<f32, 7, 19>("x"));
  Tensor loss = cross_entropy(last(gelu(norm(h)) + tanh(h) * h), labels);
  g.output("loss", loss);
  gd::minimize(loss, gd::Adam{.lr = 0.01, .eps = 1e-3});
});

constexpr auto every_lane = gd::capture([](gd::Graph& g) {
  const AnyTensor half = g.input("half", {DType::bf16, {3, 17}});
  const AnyTensor wide = g.input("wide", {DType::f64, {17, 3}});
  const AnyTensor small = g.input("small", {DType::i8, {17}});
  const AnyTensor mixed = ops::transpose(wide) * ops::cast(half, DType::f64);
  g.output("rounded", half * 129 + 1);
  g.output("wrapped", small * 100);
  g.output("saturated", ops::cast(mixed * 100, DType::i8));
  g.output("greatest", ops::max(ops::where(small > 0, mixed, -1), {0}));
  g.output("padded", ops::strided_pad(half, {1, 2, 2}, 40) - 1);
  g.output("product", ops::matmul(half, ops::transpose(half)));
});

constexpr auto chain = [](gd::Graph& g) {
  Tensor x = g.input<f32, 64, 64>("x");
  auto w = g.variable<f32, 64, 64>("w", gd::init::zeros);
  g.output("y", sum(softmax<-1>(tanh(matmul(x, w)))));
};
constexpr auto in_place = gd::capture(chain);
constexpr auto apart = gd::capture<gd::Options{.in_place = false}>(chain);

constexpr gd::i64 matrix_bytes = 64 * 64 * sizeof(f32);
static_assert(gd::cpu::arena_bytes(in_place) == matrix_bytes);
static_assert(gd::cpu::arena_bytes(apart) == 2 * matrix_bytes);
static_assert(gd::cpu::peak_bytes(in_place) == 2 * matrix_bytes);

}  // namespace

TEST_CASE("a captured training step agrees with the reference") {
  check_against_reference(training, 1e-5);
}

TEST_CASE("compiled loops give the reference's bits in narrow and wide dtypes") {
  check_against_reference(every_lane, 0);
}

TEST_CASE("a built program has the arena of the captured one") {
  CHECK(gd::cpu::arena_bytes(gd::build(chain)) == matrix_bytes);
  CHECK(gd::cpu::arena_bytes(gd::build(chain, {.in_place = false})) == 2 * matrix_bytes);
}
