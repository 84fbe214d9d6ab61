#include <graphdsl/dsl.hpp>
#include <graphdsl/io/checkpoint.hpp>
#include <graphdsl/ops/sources/random.hpp>
#include <graphdsl/runtime/listing.hpp>
#include <support/backends.hpp>
#include <support/golden.hpp>

#include "files.hpp"
#include "saved_programs.hpp"

namespace gd = graphdsl;
using namespace io_test;
using gd::DType, gd::f32, gd::HostTensor, gd::NamedTensors, gd::testing::Backend;
using Names = std::vector<std::string>;

namespace {

const Backend& reference() { return gd::testing::backend("reference"); }

/// Adam fits w to 1 through noise, so a run depends on the weight, the moments and the random
/// state.
gd::Built noisy_training() {
  return gd::build([](gd::Graph& g) {
    const auto w = g.variable<f32, 3>("w", {0.5F, -1, 2});
    const gd::AnyTensor noise = gd::detail::ops::rand(g.builder(), {3});
    gd::minimize(gd::ops::sum(gd::ops::square(w - 1) * noise), gd::Adam{.lr = 0.1});
  });
}

gd::AnySession body_and_head() {
  return reference().open(gd::build([](gd::Graph& g) {
    g.variable<f32, 2>("body.w", gd::init::zeros);
    g.state<gd::i32>("body.count");
    g.variable<f32, 3>("head.w", gd::init::zeros);
  }));
}

const HostTensor pair{{2}, {1.0F, 2.0F}};
const HostTensor triple{{3}, {3.0F, 4.0F, 5.0F}};
const HostTensor seven{{}, {7}};

/// Of `steady_descent({{"a", "b"}, {"c", "d"}})`, after 3000 steps of a and b, and 5 of c and d.
constexpr const char* groups_of_version_1 = "tests/io/data/state_version_1_groups.safetensors";

void check_steps_are_steady(gd::AnySession& session) {
  const NamedTensors before = session.weights();
  session.run();
  for (const auto& weight : before) {
    INFO(weight.first);
    const double step = weight.second.item<double>() - session[weight.first].item<double>();
    CHECK(step == doctest::Approx(0.01).epsilon(1e-8));
  }
}

}  // namespace

TEST_CASE("a saved state resumes training exactly, and saved weights hold no more than weights") {
  const Scratch scratch;
  gd::testing::on_each_backend([&](const Backend& backend) {
    auto first = backend.open(noisy_training(), {.seed = 1});
    auto second = backend.open(noisy_training(), {.seed = 2});
    first.run();
    gd::io::save_state(scratch / "state", first, {{"epoch", "3"}});
    gd::io::save_weights(scratch / "weights", first);
    CHECK(gd::io::read_safetensors(scratch / "weights") == NamedTensors{{"w", first["w"]}});

    const gd::LoadReport report = gd::io::load(scratch / "state", second);
    first.run();
    second.run();

    CHECK(second.state() == first.state());
    CHECK((report.missing.empty() && report.extra.empty()));
    CHECK(gd::io::read_metadata(scratch / "state") ==
          gd::io::Metadata{{"epoch", "3"}, {"graphdsl.state_version", "2"}});
    CHECK(gd::io::read_metadata(scratch / "weights") == gd::io::Metadata{{"format", "pt"}});
  });
}

// If this fails, the format has changed: raise its version, convert old files, and keep both here.
TEST_CASE("a state of format version 1, saved after two steps, still resumes") {
  auto resumed = reference().open(noisy_training(), {.seed = 9});
  auto uninterrupted = reference().open(noisy_training());
  const auto report = gd::io::load("tests/io/data/state_version_1.safetensors", resumed);
  resumed.run();
  for (int step = 0; step < 3; ++step) uninterrupted.run();

  CHECK(report.extra.empty());
  for (const auto& [name, value] : uninterrupted.state())
    CHECK(gd::testing::matches(resumed[name], value));
}

// The second file is the first, loaded and saved again.
TEST_CASE("a state of each version resumes with the losses that the first release gives") {
  for (const char* path : {"tests/io/data/state_version_1_mixed.safetensors",
                           "tests/io/data/state_version_2_mixed.safetensors"}) {
    INFO(std::string{path});
    auto from_file = reference().open(mixed_training(), {.seed = 9});
    auto from_tensors = reference().open(mixed_training(), {.seed = 9});
    gd::io::load(path, from_file, {.allow_extra = false});
    from_tensors.load(gd::io::read_safetensors(path), {.allow_extra = false});
    for (const f32 loss : {0.526381373F, 0.696575284F, 0.494052321F, 0.573081017F, 0.163618967F}) {
      CHECK(from_file.run()["loss"].item<f32>() == doctest::Approx(loss).epsilon(1e-6));
      CHECK(from_tensors.run()["loss"].item<f32>() == doctest::Approx(loss).epsilon(1e-6));
    }
  }
}

TEST_CASE("a state of version 1 resumes after weights are reordered, dropped or added") {
  const std::pair<Groups, bool> programs[] = {{{{"a", "b"}, {"c", "d"}}, true},
                                              {{{"d", "c"}, {"b", "a"}}, true},
                                              {{{"b"}, {"c", "d"}}, true},
                                              {{{"a", "b"}, {"d"}}, true},
                                              {{{"new", "a", "b"}, {"c", "d", "late"}}, false}};
  for (const auto& [groups, strict] : programs) {
    auto from_file = reference().open(steady_descent(groups));
    auto from_tensors = reference().open(steady_descent(groups));
    gd::io::load(groups_of_version_1, from_file, {.strict = strict});
    from_tensors.load(gd::io::read_safetensors(groups_of_version_1), {.strict = strict});
    check_steps_are_steady(from_file);
    check_steps_are_steady(from_tensors);
  }
}

TEST_CASE("skipping the first weight of a state of version 1 restarts that weight alone") {
  auto session = reference().open(steady_descent({{"a", "b"}, {"c", "d"}}));
  const auto report =
      gd::io::load(groups_of_version_1, session, {.strict = false, .skip = {"a", "optimizer.a."}});

  CHECK(report.missing ==
        Names{"a", "optimizer.a.step", "optimizer.a.exp_avg", "optimizer.a.exp_avg_sq"});
  check_steps_are_steady(session);
}

TEST_CASE("a step count that cannot be known is refused rather than guessed") {
  auto session = reference().open(steady_descent({{"b"}, {"d"}}));
  check_contains(error_of([&] { gd::io::load(groups_of_version_1, session, {.strict = false}); }),
                 "'optimizer.b.step' is missing, and the step counters that it could share differ");

  const Scratch scratch;
  gd::io::save_state(scratch / "state", session);
  check_contains(
      error_of([&] { gd::io::load(scratch / "state", session, {.skip = {"optimizer.d.step"}}); }),
      "missing: 'optimizer.d.step'");
}

TEST_CASE("a state of an unknown version is refused") {
  const Scratch scratch;
  auto session = body_and_head();
  gd::io::write_safetensors(scratch / "a", session.state(), {{"graphdsl.state_version", "3"}});
  check_contains(error_of([&] { gd::io::load(scratch / "a", session); }), "format version '3'");
}

TEST_CASE("a load converts between float types, and reports extra names") {
  const Scratch scratch;
  auto session = body_and_head();
  gd::io::write_safetensors(scratch / "a", {{"body.w", pair.to(DType::bf16)},
                                            {"body.count", seven},
                                            {"head.w", triple.to(DType::f64)},
                                            {awkward_name, pair}});

  CHECK(gd::io::load(scratch / "a", session).extra == Names{awkward_name});
  CHECK(session.weights() ==
        NamedTensors{{"body.w", pair}, {"body.count", seven}, {"head.w", triple}});
}

TEST_CASE("extra names can be refused, and then nothing changes") {
  const Scratch scratch;
  auto session = body_and_head();
  const NamedTensors before = session.state();
  const NamedTensors given{
      {"body.w", pair}, {"body.count", seven}, {"head.w", triple}, {"x", pair}};
  gd::io::write_safetensors(scratch / "a", given);

  check_contains(error_of([&] { gd::io::load(scratch / "a", session, {.allow_extra = false}); }),
                 "not in the program: 'x'");
  check_contains(error_of([&] { session.load(given, {.strict = false, .allow_extra = false}); }),
                 "not in the program: 'x'");
  CHECK(session.state() == before);
  gd::io::load(scratch / "a", session, {.skip = {"x"}, .allow_extra = false});
  CHECK(session["head.w"] == triple);
}

TEST_CASE("batch norm's count may be missing, and keeps its value") {
  auto session =
      reference().open(gd::build([](gd::Graph& g) { gd::nn::BatchNorm<2>{g / "norm"}; }));
  session.set("norm.num_batches_tracked", gd::i64{7});
  NamedTensors given = session.weights();
  given.erase("norm.num_batches_tracked");

  CHECK(session.load(given).missing.empty());
  CHECK(session["norm.num_batches_tracked"].item<gd::i64>() == 7);
  given.erase("norm.running_var");
  check_contains(error_of([&] { session.load(given); }), "missing: 'norm.running_var'");
}

TEST_CASE("any name survives a checkpoint and a JSON listing") {
  const Scratch scratch;
  const auto program = gd::build(
      [](gd::Graph& g) { g.output("y", g.variable<f32, 2>(awkward_name, gd::init::zeros)); });
  auto saved = reference().open(program);
  auto loaded = reference().open(program);
  saved.set(awkward_name, pair);
  gd::io::save_weights(scratch / "a", saved);
  gd::io::load(scratch / "a", loaded);

  CHECK(loaded[awkward_name] == pair);
  check_contains(nlohmann::json::parse(gd::to_json(program)).dump(),
                 nlohmann::json(awkward_name).dump());
}

TEST_CASE("a failed load names the file and every fault, and changes nothing") {
  const Scratch scratch;
  auto session = body_and_head();
  const NamedTensors before = session.state();
  gd::io::write_safetensors(scratch / "a", {{"body.w", pair}, {"head.w", pair}});

  const auto message = error_of<gd::io::FileError>([&] { gd::io::load(scratch / "a", session); });
  check_contains(message, (scratch / "a").string() + ": ");
  check_contains(message, "missing: 'body.count'");
  check_contains(message, "'head.w' is f32[3] but the data is f32[2]");
  check_contains(error_of([&] { gd::io::load(scratch / "a", session, {.strict = false}); }),
                 "'head.w' is f32[3]");
  CHECK(session.state() == before);
}

TEST_CASE("a relaxed load selects, skips and renames by prefix") {
  const Scratch scratch;
  auto session = body_and_head();
  gd::io::write_safetensors(
      scratch / "a", {{"old.w", pair}, {"old.count", seven}, {"old.fc.w", pair}, {"head.w", pair}});

  const auto report =
      gd::io::load(scratch / "a", session,
                   {.strict = false, .from = "old.", .to = "body.", .skip = {"old.fc."}});

  CHECK(report.missing == Names{"head.w"});
  CHECK(report.extra.empty());
  CHECK(session.weights() == NamedTensors{{"body.w", pair},
                                          {"body.count", seven},
                                          {"head.w", HostTensor{triple.type()}}});
}

TEST_CASE("even a relaxed load refuses a file or a prefix that gives it nothing") {
  const Scratch scratch;
  auto session = body_and_head();
  gd::io::write_safetensors(scratch / "a", {{"module.body.w", pair}});
  const auto loading = [&](const std::string& from) {
    return error_of([&] { gd::io::load(scratch / "a", session, {.strict = false, .from = from}); });
  };

  check_contains(loading(""),
                 "names like 'module.body.w', where the program has names like 'body.w'");
  check_contains(loading("model."), "no tensor whose name starts with 'model.'");
  CHECK(loading("module.") == "no error");
}
