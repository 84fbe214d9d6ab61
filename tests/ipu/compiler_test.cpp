#include <graphdsl/dsl.hpp>
#include <graphdsl/ipu.hpp>
#include <graphdsl/runtime/session.hpp>
#include <ipu/agreement.hpp>
#include <nlohmann/json.hpp>

namespace gd = graphdsl;
namespace ipu = gd::ipu;
namespace ops = gd::ops;
using namespace gd::testing;
using doctest::Contains;
using gd::AnyTensor, gd::DType, gd::f32, gd::i64;

namespace {

/// Runs a tile program as it is given.
struct Precompiled {
  ipu::Compiled compiled;
  [[nodiscard]] ipu::Loaded compile(const gd::ir::Program&) const { return ipu::Loaded{compiled}; }
};

constexpr int layer_line = __LINE__ + 4;
AnyTensor layer(const gd::Graph& g, const AnyTensor& x, i64 width) {
  const auto scope = g.scope();
  const auto w = g.variable("w", {x.dtype(), {x.size(1), width}}, gd::init::normal(0.2));
  const AnyTensor y = tanh(matmul(x, w));
  return y;
}

struct Network {
  i64 batch = 16;
  i64 width = 32;
  int depth = 3;
  DType dtype = DType::f32;
  int ipus = 1;

  void operator()(const gd::Graph& g) const {
    AnyTensor h = g.input("x", {dtype, {batch, width}});
    for (int i = 0; i < depth; ++i) {
      const auto scope =
          g.scope({.ipu = ipus > 1 ? std::optional{i * ipus / depth} : std::nullopt});
      h = layer(g / "layer" / i, h, width);
      if (i + 1 < depth) continue;
      const AnyTensor loss = mean(h * h);
      g.output("loss", loss);
      gd::minimize(loss, gd::Sgd{.lr = 0.1});
    }
  }
};

gd::Built product(i64 rows, i64 depth, i64 columns) {
  return gd::build([&](gd::Graph& g) {
    const AnyTensor a = g.input("a", {DType::f32, {rows, depth}});
    g.output("y", matmul(a, g.input("b", {DType::f32, {depth, columns}})));
  });
}

template <class Action>
i64 count_steps(const ipu::Compiled& compiled) {
  i64 count = 0;
  for (const ipu::Sequence& steps : compiled.tile_program().sequences)
    for (const ipu::Step& step : steps) count += std::holds_alternative<Action>(step.action);
  return count;
}

}  // namespace

TEST_CASE("tiles are apart: dropping any one exchange spoils the result") {
  const auto program = gd::build(Network{.ipus = 2});
  const auto whole = ipu::compile(program, ipu::mk2.with_tiles(4));
  const gd::HostTensor x = Dice{1}.tensor({DType::f32, {16, 32}});
  const auto outcome = [&](const ipu::TileProgram& tiles) {
    gd::Session session{program, Precompiled{{whole.source(), tiles}}};
    gd::NamedTensors all = session.run(gd::feed("x", x)).all();
    all.merge(session.weights());
    return all;
  };
  const gd::NamedTensors right = outcome(whole.tile_program());
  REQUIRE(right == outcome(whole.tile_program()));
  REQUIRE(count_steps<ipu::Exchange>(whole) >= 10);
  const ipu::Sequence& steps = whole.tile_program().sequences[0];
  for (int i = 0; i < std::ssize(steps); ++i) {
    if (!std::holds_alternative<ipu::Exchange>(steps[i].action)) continue;
    INFO("without step ", i);
    ipu::TileProgram damaged = whole.tile_program();
    damaged.sequences[0].erase(damaged.sequences[0].begin() + i);
    CHECK(outcome(damaged) != right);
  }
}

TEST_CASE("a vertex cannot use an operand on another tile") {
  const auto program = gd::build([](gd::Graph& g) { g.output("y", exp(g.input<f32, 2>("x"))); },
                                 {.in_place = false});
  const auto whole = ipu::compile(program);
  ipu::TileProgram moved = whole.tile_program();
  moved.buffers[std::get<ipu::HostCopy>(moved.sequences[0][0].action).buffer].first_tile += 1;
  gd::Session session{program, Precompiled{{whole.source(), moved}}};
  CHECK_THROWS_WITH_AS(session.run(gd::feed("x", std::vector<f32>{1, 2})),
                       Contains("on another tile"), gd::Error);
}

TEST_CASE("a program fits exactly when its fullest tile does") {
  // A proportion of 1 keeps the plan the same when the tile shrinks.
  const auto program = gd::build(Network{});
  const ipu::Options options{.memory_proportion = 1};
  const ipu::Target target = ipu::mk2.with_tiles(4);
  const i64 needed = ipu::compile(program, target, options).fullest_tile().total();
  auto session = open_on_ipu(program, target.with_tile_bytes(needed), options);
  CHECK(session.run(gd::feed("x", std::vector<f32>(512, 1)))["loss"].item<f32>() > 0);
  CHECK_THROWS_AS(open_on_ipu(program, target.with_tile_bytes(needed - 1), options),
                  ipu::OutOfMemory);
}

TEST_CASE("an overflow names the tile, the step, the tensors, their lines and the remedies") {
  const auto compiled = ipu::compile(gd::build(Network{.batch = 4096, .width = 64, .depth = 12}),
                                     ipu::mk2.with_tiles(8));
  CHECK_FALSE(compiled.fits());
  const std::string text = compiled.overflow();
  INFO(text);
  for (const std::string& part : {std::string{"on IPU 0, tile "},
                                  {"and has 638976"},
                                  {"The peak is at step "},
                                  {"f32[4096, 64]"},
                                  {" in layer."},
                                  fmt::format("(compiler_test.cpp:{})", layer_line),
                                  {"recompute"},
                                  {"shard"},
                                  {"use f16"},
                                  {"smaller batch"}}) {
    CHECK(text.find(part) != std::string::npos);
  }
}

TEST_CASE("each remedy shrinks the fullest tile") {
  const auto need = [](const Network& network, const gd::Options& options = {}) {
    return ipu::compile(gd::build(network, options), ipu::mk2.with_tiles(8)).fullest_tile().total();
  };
  const i64 plain = need({.batch = 4096, .width = 64, .depth = 12});
  CHECK(need({.batch = 1024, .width = 64, .depth = 12}) < plain * 0.4);
  CHECK(need({.batch = 4096, .width = 64, .depth = 12, .dtype = DType::f16}) < plain * 0.7);
  CHECK(need({.batch = 4096, .width = 64, .depth = 12, .ipus = 3}) < plain * 0.7);
}

TEST_CASE("the fit check allocates no tensor") {
  const auto terabytes = gd::build([](gd::Graph& g) {
    auto w = g.state("w", {DType::f32, {1 << 20, 1 << 20}});
    w.assign(AnyTensor{w} + 1);
  });
  const auto compiled = ipu::compile(terabytes);
  CHECK(compiled.total_memory().variables == i64{4} << 40);
  CHECK_THROWS_WITH_AS(compiled.require_fit(), Contains("variable 'w'"), ipu::OutOfMemory);
}

TEST_CASE("a tile reuses the memory of values that are dead") {
  const auto temporaries = [](int depth) {
    const auto chain = gd::build([&](gd::Graph& g) {
      AnyTensor h = g.input("x", {DType::f32, {256, 64}});
      for (int i = 0; i < depth; ++i) h = layer(g / i, h, 64);
      g.output("y", h);
    });
    return ipu::compile(chain, ipu::mk2.with_tiles(4)).fullest_tile().temporaries;
  };
  CHECK(temporaries(30) == temporaries(3));
}

TEST_CASE("a lower memory proportion splits a product in time") {
  const auto program = product(256, 512, 256);
  const ipu::Target target = ipu::mk2.with_tiles(16);
  const auto roomy = ipu::compile(program, target);
  const auto tight = ipu::compile(program, target, {.memory_proportion = 0.05});
  CHECK(count_steps<ipu::ComputeSet>(tight) > count_steps<ipu::ComputeSet>(roomy));
  CHECK(tight.fullest_tile().total() < roomy.fullest_tile().total());
  CHECK(tight.cycles() > roomy.cycles());
}

TEST_CASE("a large product comes near each chip's peak rate, and never passes it") {
  const auto program = product(1024, 1024, 1024);
  for (const auto& [target, peak] :
       {std::pair{ipu::mk1, 31.1e12}, {ipu::mk2, 62.5e12}, {ipu::bow, 87e12}}) {
    const auto cycles =
        static_cast<double>(ipu::compile(program, target).cycles_by_ipu()[0].compute);
    const double share = 0x1p31 * target.clock_hz / cycles / peak;
    CHECK(share > 0.4);
    CHECK(share < 1);
  }
}

TEST_CASE("targets and options that make no sense are refused") {
  const auto program = gd::build(Network{.ipus = 3});
  CHECK_THROWS_WITH(ipu::compile(program, ipu::mk2.with_ipus(2)), Contains("placed on IPU 2"));
  CHECK_THROWS_WITH(ipu::compile(program, ipu::mk2.with_tiles(0)), Contains("one tile"));
  CHECK_THROWS_WITH(ipu::compile(program, ipu::mk2, {.partials = DType::i32}),
                    Contains("partials"));
  CHECK_THROWS_WITH(ipu::compile(program, ipu::mk2, {.memory_proportion = 0}),
                    Contains("proportion"));
  CHECK_THROWS_WITH(ipu::compile(program).write_report("report.txt"), Contains(".html"));
}

TEST_CASE("the report's figures are those of the plan") {
  const auto compiled = ipu::compile(gd::build(Network{.ipus = 2}), ipu::mk2.with_tiles(4));
  const auto report = nlohmann::json::parse(compiled.json());
  CHECK(report["fits"] == true);
  CHECK(report["cycles"] == compiled.cycles());
  for (int tile = 0; tile < 8; ++tile) {
    i64 bytes = 0;
    for (const auto& kind : report["ipus"][tile / 4]["tiles"]) bytes += kind[tile % 4].get<i64>();
    CHECK(bytes == compiled.tiles()[tile].total());
  }
  std::vector<i64> spent(2);
  for (const auto& op : report["ops"])
    for (const char* kind : {"compute", "exchange", "sync", "host"})
      spent[op["ipu"]] += op[kind].get<i64>();
  for (int i = 0; i < 2; ++i) CHECK(spent[i] == compiled.cycles_by_ipu()[i].total());
}

TEST_CASE("a name cannot break out of the report's page") {
  const auto compiled = ipu::compile(gd::build([](gd::Graph& g) {
    g.output("y", layer(g / "\"</script><b>\n", g.input<f32, 2, 2>("x"), 2));
  }));
  CHECK(nlohmann::json::accept(compiled.json()));
  CHECK(compiled.html().find("</script><b>") == std::string::npos);
}
