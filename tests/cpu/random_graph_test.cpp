#include <cpu/compare.hpp>
#include <graphdsl/ops/random.hpp>

namespace gd = graphdsl;
namespace ops = gd::ops;
using gd::AnyTensor, gd::AnyVariable, gd::DType, gd::i64, gd::Shape;
using gd::testing::check_against_reference, gd::testing::Dice, gd::testing::RandomGraph;

namespace {

/// Set GRAPHDSL_SEEDS to search further than the suite does.
std::uint64_t seeds(std::uint64_t usual) {
  const char* wanted = std::getenv("GRAPHDSL_SEEDS");
  return wanted != nullptr ? std::stoull(wanted) : usual;
}

RandomGraph start(gd::Graph& g, std::uint64_t seed, DType dtype, RandomGraph::Style style) {
  Dice dice{seed};
  const AnyTensor x = g.input("x", {dtype, dice.shape()});
  const AnyTensor y = g.input("y", {dtype, dice.shape()});
  return {seed, {x, y}, style};
}

void output_some(gd::Graph& g, RandomGraph& graph, int count) {
  for (int i = 0; i < count; ++i) (g / "out").output(std::to_string(i), graph.pick());
}

gd::Options options_for(std::uint64_t seed) {
  return {.in_place = seed % 4 != 0, .drop_dead_code = seed % 5 != 0};
}

}  // namespace

TEST_CASE("random graphs of every number type give the reference's bits") {
  for (std::uint64_t seed = 0; seed < seeds(160); ++seed) {
    const auto write = [&](gd::Graph& g) {
      RandomGraph graph = start(g, seed, static_cast<DType>(seed / 5 % 8), RandomGraph::exact);
      graph.grow(30);
      output_some(g, graph, 8);
    };
    check_against_reference(gd::build(write, options_for(seed)), 0, seed);
  }
}

TEST_CASE("random graphs and their gradients agree with the reference") {
  for (std::uint64_t seed = 0; seed < seeds(80); ++seed) {
    const DType dtype = seed % 3 == 0 ? DType::f64 : DType::f32;
    const auto write = [&](gd::Graph& g) {
      RandomGraph graph = start(g, seed, dtype, RandomGraph::smooth);
      graph.grow(25);
      output_some(g, graph, 3);
      g.output("dx", gd::grad(graph.loss(), graph.values()[0]));
    };
    check_against_reference(gd::build(write, options_for(seed)), dtype == DType::f64 ? 1e-12 : 2e-5,
                            seed);
  }
}

TEST_CASE("reads and assigns in random order keep the order written") {
  for (std::uint64_t seed = 0; seed < seeds(160); ++seed) {
    const auto write = [&](gd::Graph& g) {
      const DType dtype = seed % 2 == 0 ? DType::f32 : DType::i32;
      RandomGraph graph = start(g, seed, dtype, RandomGraph::exact);
      Dice dice{~seed};
      const Shape common = dice.shape();
      std::vector<AnyVariable> variables;
      for (const char* name : {"a", "b", "c"})
        variables.push_back(
            g.state(name, dice.tensor({dtype, name[0] == 'c' ? dice.shape() : common}, true)));
      for (int i = 0; i < 14; ++i) {
        const AnyVariable& variable = variables[dice.below(3)];
        const AnyTensor now = variable;
        const Shape shape = now.shape();
        const AnyTensor zero = g.full({DType::i32, {}}, 0);
        switch (dice.below(6)) {
          case 0: variable.assign(graph.pick(shape)); break;
          case 1: variable.assign(ops::minimum(ops::abs(now - graph.pick(shape)), 5)); break;
          case 2:
            variable.assign(ops::update_slice(now, zero, graph.pick(shape.with(0, 1)), 0));
            break;
          case 3: variable.assign(ops::flip(now, {0})); break;
          default: break;
        }
        graph.add(now);
        graph.grow(static_cast<int>(dice.below(3)));
      }
      output_some(g, graph, 5);
    };
    check_against_reference(gd::build(write, options_for(seed)), 0, seed);
  }
}

TEST_CASE("loops of many tiles give the same bits on one thread and on two") {
  const auto write = [](gd::Graph& g) {
    const AnyTensor x = g.input("x", {DType::f32, {3, 131, 257}});
    const AnyTensor y = ops::tanh(x) * g.input("row", {DType::f32, {257}});
    g.output("y", y);
    g.output("transposed", ops::exp(ops::transpose(x, 0, 2)));
    g.output("total", ops::mean(y));
    g.output("columns", ops::mean(y, {0, 1}));
    g.output("rows", ops::max(y, {2}));
    g.output("middle", ops::mean(y, {1}));
    g.output("dx", gd::grad(ops::sum(ops::sin(ops::slice(y, 2, 1, 250, 3))), x));
    g.output("softmax", ops::softmax(x, -1));
    g.output("random", ops::rand(g.builder(), {70001}));
  };
  check_against_reference(gd::build(write), 2e-6);
}

TEST_CASE("tensors with no elements pass through every kind of step") {
  const auto write = [](gd::Graph& g) {
    const AnyTensor none = g.input("none", {DType::f32, {0, 3}});
    const AnyTensor x = g.input("x", {DType::f32, {2, 3}});
    g.output("loop", ops::exp(none) + ops::sum(x, {0}));
    g.output("sum", ops::sum(none, {0}));
    g.output("product", ops::prod(none));
    g.output("concat", ops::concat({none, x, none}, 0));
    g.output("no rows", ops::matmul(none, ops::transpose(x)));
    g.output("no depth", ops::matmul(ops::transpose(none), none) + ops::sum(x, {0}));
    g.output("softmax", ops::softmax(none, -1));
    g.output("dx", gd::grad(ops::sum(ops::slice(x, 0, 1, 1)), x));
  };
  check_against_reference(gd::build(write), 1e-6);
}

TEST_CASE("convolution, pooling and attention agree with the reference, with their gradients") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const auto write = [&](gd::Graph& g) {
      const AnyTensor x = g.input("x", {dtype, {2, 3, 9, 7}});
      const AnyTensor w = g.input("w", {dtype, {5, 3, 3, 3}}) * 0.3;
      const AnyTensor bias = g.input("bias", {dtype, {5, 1, 1}});
      const gd::ir::Window padded{.before = {1, 1}, .after = {1, 1}};
      const gd::ir::Window halving{.kernel = {2, 2, 1}, .stride = {2, 2, 1}};
      const AnyTensor h = ops::relu(ops::convolve(x, w, padded) + bias);
      const AnyTensor q = ops::max_over_windows(h, halving);
      const AnyTensor k = ops::sum_over_windows(ops::tanh(h), halving);
      const AnyTensor loss = ops::mean(ops::sin(ops::attend(q, k, q - k, {}, {0.5, 1})));
      g.output("loss", loss);
      g.output("dx", gd::grad(loss, x));
      g.output("dw", gd::grad(loss, w));
      g.output("dbias", gd::grad(loss, bias));
    };
    check_against_reference(gd::build(write), dtype == DType::f64 ? 1e-13 : 1e-5);
  }
}
