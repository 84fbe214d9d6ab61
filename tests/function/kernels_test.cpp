#include <function/agreement.hpp>

namespace {

namespace gd = graphdsl;
using gd::f32, gd::f64, gd::i32, gd::i64, gd::Tensor;
using gd::testing::check_function, gd::testing::straight_items;

constexpr auto products = gd::capture([](gd::Graph& g) {
  Tensor x = g.input<f32, 7, 21>("x");
  Tensor w = g.input<f32, 83, 21>("w");
  Tensor stack = g.input<f64, 2, 3, 17, 5>("stack");
  g.output("packed", relu(linear(x, w, g.input<f32, 83>("bias"))));
  g.output("dots", linear(slice<0, 0, 1>(x), w));
  g.output("column", matmul(w, select<0, 2>(x)) + g.input<f32, 83>("addend"));
  g.output("turned", matmul(transpose(x), x));
  g.output("batched", matmul(stack, transpose(select<0, 0>(stack))));
  g.output("whole", matmul(cast<i32>(x), transpose(cast<i32>(x))));
  g.output("empty", matmul(slice<1, 0, 0>(x), transpose(slice<1, 0, 0>(w))));
});

constexpr auto loops = gd::capture([](gd::Graph& g) {
  Tensor x = g.input<f32, 3, 31>("x");
  Tensor many = g.input<f32, 2100, 4>("many");
  g.output("padded", pad<2, 3, 1, 0>(x) - 1);
  g.output("greatest", max<1>(x));
  g.output("least", min<0>(x));
  g.output("long", sum(many) + sum<0>(many));
  g.output("strided", transpose(x) * select<1, 0>(x));
  g.output("ranked", std::get<1>(topk<1, 5>(x)));
});

constexpr auto windows = gd::capture([](gd::Graph& g) {
  Tensor x = g.input<f32, 2, 2, 5, 11>("x");
  gd::nn::Conv2d<2, 4, 3, gd::Conv{.stride = {2, 1}, .padding = 2, .dilation = {1, 2}, .groups = 2}>
      conv{g / "conv"};
  Tensor loss = mean(square(max_pool2d<2>(relu(conv(x)))));
  g.output("dx", gd::grad(loss, x));
  g.output("plain", relu(conv2d(x, slice<0, 0, 1>(x)) + g.input<f32, 2, 1, 1, 1>("addend")));
  gd::minimize(loss, gd::Sgd{.lr = 0.1});
});

constexpr auto attends = gd::capture([](gd::Graph& g) {
  Tensor x = gd::dropout(layer_norm(g.input<f32, 1, 5, 18>("x")), 0.25);
  g.output("y", scaled_dot_product_attention(x, x, x, {.is_causal = true}));
});

constexpr auto flows = gd::capture([](gd::Graph& g) {
  Tensor xs = g.input<f64, 6, 2>("xs");
  auto rate = g.variable<f64>("rate", gd::init::normal(0.1, 0.5));
  const auto scanned = gd::scan(g.ones<f64, 2>(), xs, [&](auto state, auto x) {
    Tensor next = flip<0>(state) * rate + sin(x);
    return std::pair{next, sum(next)};
  });
  Tensor all = scanned.second;
  Tensor a = 2 + sum(square(scanned.first));
  g.output("root", gd::while_loop(
                       a, [&](auto x) { return abs(x * x - a) > 1e-13; },
                       [&](auto x) { return (x + a / x) / 2; }));
  g.output("chosen",
           gd::cond(
               sum(all) > 0, [&] { return Tensor{all * 2}; }, [&] { return Tensor{-all}; }));
  gd::minimize(sum(square(all)), gd::Sgd{.lr = 0.01});
});

constexpr auto accumulates =
    gd::capture<gd::Options{.batches_per_run = 2, .accumulation = 2}>([](gd::Graph& g) {
      Tensor loss = mean(square(gd::nn::Linear<3, 2>{g / "line"}(g.input<f32, 3>("x"))));
      g.output("all", loss);
      g.output("last", loss, gd::Keep::last());
      g.output("sum", loss, gd::Keep::sum());
      g.output("third", loss, gd::Keep::every(2));
      gd::minimize(loss, gd::Sgd{.lr = 0.1});
    });

template <i64 Side>
constexpr auto solutions(const Tensor<f64, Side, Side>& a, gd::Graph& g) {
  Tensor definite = matmul(a, transpose(a)) + gd::eye<f64, Side>(g);
  return std::pair{solve(a + 2 * flip<0>(gd::eye<f64, Side>(g)), a),
                   solve_triangular(cholesky(definite), a, {.upper = false})};
}

constexpr auto systems = gd::capture([](gd::Graph& g) {
  const auto [pivoted, whitened] =
      gd::vmap(g.input<f64, 19, 2, 2>("many"), [&](auto a) { return solutions<2>(a, g); });
  const auto [large_pivoted, large_whitened] = solutions<9>(g.input<f64, 9, 9>("large") / 9, g);
  g.output("pivoted", pivoted);
  g.output("whitened", whitened);
  g.output("large", large_pivoted + large_whitened);
});

constexpr auto slopes(const Tensor<f32, 5>& x) {
  const auto [axis, rest] = split<0, 3, 2>(x);
  return gd::jacobian(rest * exp(sum(cross(axis, roll<0, 1>(axis)))) / (2 + cos(rest)), x);
}
constexpr auto one_item =
    gd::capture([](gd::Graph& g) { g.output("y", slopes(g.input<f32, 5>("x"))); });
constexpr auto many_items =
    gd::capture([](gd::Graph& g) { g.output("y", gd::vmap(g.input<f32, 9001, 5>("x"), slopes)); });

}  // namespace

TEST_CASE("products of awkward fixed sizes are exact") { check_function<products>(0); }
TEST_CASE("so are fixed loops over padded, strided and long tensors") { check_function<loops>(0); }
TEST_CASE("a function trains convolutions and pools") { check_function<windows>(1e-5); }
TEST_CASE("a function attends, normalizes and draws as a session does") {
  check_function<attends>(1e-5);
}
TEST_CASE("a function runs loops and branches") { check_function<flows>(1e-12); }
TEST_CASE("a function accumulates, and keeps what its outputs ask") {
  check_function<accumulates>(1e-5);
}

TEST_CASE("a function solves systems, small ones along the batch") {
  check_function<systems>(1e-11);
  CHECK(std::ranges::count(straight_items<systems>(), 19) > 0);
}

TEST_CASE("a small Jacobian is one piece of straight-line code, under vmap too") {
  check_function<one_item>(1e-5);
  check_function<many_items>(1e-5);
  CHECK(straight_items<one_item>() == std::vector<i64>{1});
  CHECK(straight_items<many_items>() == std::vector<i64>{9001});
}
