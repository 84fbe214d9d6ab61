// What pictures contain. tests/peers/test_formats.py has Graphviz draw one.

#include <graphdsl/dsl.hpp>
#include <graphdsl/io/dot.hpp>

#include "files.hpp"

namespace gd = graphdsl;
using namespace io_test;
using gd::f32;

namespace {

gd::Built training() {
  return gd::build([](gd::Graph& g) {
    const gd::nn::Linear<3, 5> first{g / "h" / 0};
    const gd::nn::Linear<5, 2> second{g / "h" / 1};
    const auto hidden = [&](const auto& x) {
      const auto scope = g.scope({.recompute = true});
      return gd::Tensor{tanh(first(x))};
    };
    const gd::Tensor loss = sum(second(hidden(g.input<f32, 4, 3>("x"))));
    g.output("loss", loss);
    gd::minimize(loss, gd::Sgd{.lr = 0.25});
  });
}

}  // namespace

TEST_CASE("a picture shows shapes, groups by module, and gives each phase a colour") {
  const std::string dot = gd::io::to_dot(training().graph());

  check_contains(dot, R"(graph [label="h.1")");
  check_contains(dot, R"(label="tanh\nf32[4, 5]", fillcolor="#bfe1f6")");
  check_contains(dot, R"(label="matmul\nf32[5, 3]", fillcolor="#f7d58b")");
  check_contains(dot, R"(label="tanh\nf32[4, 5]", fillcolor="#e8c4d9")");
  check_contains(dot, R"(label="assign h.0.weight\nf32[5, 3]", fillcolor="#9fdcc4")");
}

TEST_CASE("a depth folds each module into one box for each phase") {
  const std::string dot = gd::io::to_dot(training().graph(), {.depth = 2});

  check_contains(dot, R"(label="h.0", fillcolor="#bfe1f6")");
  check_contains(dot, R"(label="h.0", fillcolor="#f7d58b")");
  CHECK(dot.find("matmul") == dot.npos);
}

TEST_CASE("a picture runs downwards, or from left to right") {
  const gd::Built program = training();

  check_contains(gd::io::to_dot(program.graph()), "rankdir=TB");
  check_contains(gd::io::to_dot(program.graph(), {.left_to_right = true}), "rankdir=LR");
}

TEST_CASE("a name is drawn as text, whatever it holds") {
  const auto program =
      gd::build([](gd::Graph& g) { g.output("\xff", g.input<f32>(awkward_name)); });
  const std::string dot = gd::io::to_dot(program.graph());

  check_contains(dot, R"(label="a \"b\" 'c' \\n\n\\x09&amp;amp; <i>{x|y} )"
                      "\u00e9\u4e2d\U0001F600\\\\\\n");
  check_contains(dot, R"(label="\\xff\n)");
}
