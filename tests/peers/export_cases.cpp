// export_cases FOLDER writes programs as NAME.OPSET.onnx, and in NAME.safetensors what the
// reference executor was fed ("in.") and what it gave ("out."). test_export.py runs them.

#include <algorithm>
#include <functional>
#include <graphdsl/backends/reference/executor.hpp>
#include <graphdsl/dsl.hpp>
#include <graphdsl/io/onnx/export.hpp>
#include <graphdsl/io/safetensors.hpp>
#include <graphdsl/runtime/session.hpp>
#include <io/names.hpp>
#include <support/random_graph.hpp>

namespace gd = graphdsl;
namespace ops = gd::detail::ops;
using gd::AnyTensor, gd::DType, gd::f32, gd::Graph, gd::i32, gd::i64, gd::Shape;
using gd::testing::Dice, gd::testing::RandomGraph;

namespace {

std::filesystem::path folder;

struct Case {
  std::string name;
  std::vector<i64> opsets = {11, 23};
  bool whole_numbers = false;
  bool external_data = false;
  int earlier_runs = 0;
};

void save(const Case& how, const std::function<void(Graph&)>& write) {
  gd::Session session{gd::build(write), gd::reference::Executor{}};
  const gd::ir::Program& program = session.graph();
  Dice dice{gd::detail::hash_of(how.name)};
  gd::NamedTensors inputs, record;
  for (const auto& input : program.inputs) {
    const std::string name{program.text(input.name)};
    record["in." + name] = inputs[name] = dice.tensor(program.types[input.type], how.whole_numbers);
  }
  for (int run = 0; run < how.earlier_runs; ++run) session.run(inputs);

  gd::onnx::ExportOptions options{.external_data = how.external_data};
  for (const auto& output : program.outputs)
    options.outputs.emplace_back(program.text(output.name));
  const auto is_bf16 = [](const gd::TensorType& type) { return type.dtype == DType::bf16; };
  const bool has_bf16 = std::any_of(program.types.begin(), program.types.end(), is_bf16);
  for (const i64 opset : how.opsets) {
    if (has_bf16 && opset < 13) continue;  // Refused, as tests/io checks.
    options.opset = opset;
    gd::onnx::write(folder / fmt::format("{}.{}.onnx", how.name, opset), session, options);
  }

  for (const auto& [name, value] : session.run(inputs).all()) record["out." + name] = value;
  gd::io::write_safetensors(folder / (how.name + ".safetensors"), record);
}

void random_programs() {
  constexpr DType exact[] = {DType::f16, DType::f64, DType::i8, DType::u8, DType::i32, DType::i64};
  for (int seed = 0; seed < 120; ++seed) {
    const bool smooth = seed % 2 == 0;
    const DType dtype = smooth ? DType::f32 : exact[seed / 2 % std::size(exact)];
    const auto name = fmt::format("random_{}_{}", name_of(dtype), seed);
    save({name, {11, 12 + seed % 11, 23}, !smooth}, [&](Graph& g) {
      Dice dice{static_cast<std::uint64_t>(seed)};
      const AnyTensor x = g.input("x", {dtype, dice.shape()});
      const AnyTensor w = g.state("w", dice.tensor({dtype, dice.shape()}, !smooth));
      RandomGraph graph(seed, {x, w}, smooth ? RandomGraph::smooth : RandomGraph::exact);
      graph.grow(20);
      for (int i = 0; const AnyTensor& y : graph.values()) g.output(fmt::format("y{}", i++), y);
      if (smooth) g.output("dx", gd::grad(graph.loss(), x));
    });
  }
}

void windows() {
  for (int seed = 0; seed < 30; ++seed) {
    save({fmt::format("window_{}", seed)}, [&](Graph& g) {
      Dice dice{static_cast<std::uint64_t>(seed)};
      gd::ir::Window window;
      const i64 groups = 1 + dice.below(2);
      Shape image{2, 2 * groups}, filters{3 * groups, 2};
      for (int i = 0; i <= seed % 3; ++i) {
        filters.push(window.kernel[i] = 1 + dice.below(3));
        image.push(5 + dice.below(4));
        window.stride[i] = 1 + dice.below(3), window.dilation[i] = 1 + dice.below(4) / 3;
        window.before[i] = dice.below(window.kernel[i]);
        window.after[i] = dice.below(window.kernel[i]);
      }
      const AnyTensor x = g.input("x", {DType::f32, image});
      g.output("largest", ops::max_over_windows(x, window));
      g.output("total", ops::sum_over_windows(x, window));
      window.groups = groups;
      const AnyTensor y =
          ops::convolve(x, g.variable("w", {DType::f32, filters}, gd::init::normal(0.3)), window);
      g.output("y", y);
      g.output("dx", gd::grad(ops::sum(ops::sin(y)), x));
    });
  }
}

void transformer(Graph& g) {
  const gd::nn::Linear<8, 24> mix{g / "attention"};
  const gd::nn::Linear<8, 5> head{g / "head"};
  const auto table = g.variable<f32, 5, 8>("embedding", gd::init::normal(1));
  const AnyTensor tokens = ops::abs(g.input<i32, 2, 6>("tokens"));
  const AnyTensor x = ops::standardize(ops::index_select(table, tokens, 0), 1e-5, true);
  const AnyTensor mixed = mix(x);
  const auto part = [&](i64 i) { return ops::slice(mixed, -1, 8 * i, 8 * i + 8); };
  const AnyTensor causal = ops::attend(part(0), part(1), part(2), {}, {0.35, 1});
  const AnyTensor masked =
      ops::attend(part(0), part(1), part(2), g.input<f32, 6, 6>("mask") > 0.5, {0.35, 0});
  const AnyTensor logits = head(ops::gelu(causal + masked));
  g.output("logits", logits);
  g.output("loss", ops::cross_entropy(ops::reshape(logits, {12, 5}), ops::flatten(tokens)));
}

void edge_values(Graph& g) {
  const AnyTensor x = g.input<f32, 2, 3>("x");
  const AnyTensor halves = g.constant<f32, 6>({-2.5, -0.5, 0.5, 1.5, 2.5, 0});
  g.output("rounded", ops::round(halves) + ops::ceil(halves));
  g.output("log1p", ops::log1p(x * 1e-9) * 1e9);
  g.output("expm1", ops::expm1(x * 1e-9) * 1e9);
  g.output("infinite", ops::expm1(halves * 1000) + ops::log1p(ops::abs(halves) * 1e30));
  g.output("empty", ops::slice(x, 1, 0, 0));
  g.output("sum_of_none", ops::sum(ops::slice(x, 1, 0, 0), {1}));
  g.output("padded_none", ops::concat({x, ops::slice(x, 1, 0, 0)}, 1));
  g.output("truncated", ops::cast(halves * 3, DType::i32) / 2);
  g.output("x", x);
}

void loops_and_branches(Graph& g) {
  const AnyTensor w = g.variable<f32, 3>("w", gd::init::normal(1));
  const AnyTensor xs = g.input<f32, 4, 3>("xs");
  const AnyTensor shared = ops::cos(w);
  const auto step = [&](const AnyTensor& h, const AnyTensor& x) {
    const AnyTensor next = gd::cond(
        ops::sum(x) > 0, [&] { return ops::tanh(h * w + x); }, [&] { return h - shared; });
    return std::pair{next, next * x};
  };
  g.output("shared", shared);
  for (const bool reverse : {false, true}) {
    const auto [last, ys] = gd::scan(w, xs, step, {.reverse = reverse});
    (g / int{reverse}).output("last", last);
    (g / int{reverse}).output("ys", ys);
    (g / int{reverse}).output("dxs", gd::grad(ops::sum(ys), xs));
  }
  for (const int count : {0, 1, 5})
    (g / count).output("y",
                       gd::repeat(count, xs, [&](const AnyTensor& h) { return ops::sin(h + w); }));
}

void trained_network(Graph& g) {
  const gd::nn::Conv2d<2, 4, 3> conv{g / "conv"};
  const gd::nn::BatchNorm2d<4> norm{g / "norm"};
  const gd::nn::Linear<16, 3> head{g / "head"};
  const gd::Tensor x = g.input<f32, 5, 2, 6, 6>("x");
  const auto network = [&](bool training) {
    const auto scope = g.scope({.training = training});
    return head(flatten<1>(max_pool2d<gd::Pool{}>(relu(dropout(norm(conv(x)))))));
  };
  g.output("logits", network(false));
  gd::minimize(mean(square(network(true))), gd::Adam{.lr = 0.1});
}

void awkward_names(Graph& g) {
  const gd::nn::Linear<3, 2> layer{g / io_test::awkward_name};
  g.output("y" + io_test::awkward_name, layer(g.input<f32, 4, 3>(io_test::awkward_name)));
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 2) return fmt::print(stderr, "usage: export_cases FOLDER\n"), 1;
  folder = arguments[1];
  random_programs();
  windows();
  save({"transformer", {11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23}}, transformer);
  save({.name = "external", .external_data = true}, transformer);
  save({"loops_and_branches"}, loops_and_branches);
  save({.name = "trained_network", .earlier_runs = 3}, trained_network);
  save({"edge_values"}, edge_values);
  save({"awkward_names"}, awkward_names);
}
