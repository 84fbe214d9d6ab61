// The ONNX project's own tests, as Debian's libonnx-testdata 1.12 installs them.
#include <graphdsl/io/onnx/reader.hpp>
#include <io/files.hpp>
#include <onnx/harness.hpp>
#include <set>
#include <support/backends.hpp>
#include <support/golden.hpp>

namespace gd = graphdsl;
namespace fs = std::filesystem;

namespace {

/// That of ONNX's own test runner.
constexpr gd::testing::Tolerance tolerance{1e-3, 1e-7};

/// Cases whose data are at fault. Tests of their own follow the others.
const std::string truncating_case = "test_cast_FLOAT_to_BFLOAT16";
const std::set<std::string> misdeclared_cases{
    "test_castlike_BFLOAT16_to_FLOAT", "test_castlike_BFLOAT16_to_FLOAT_expanded",
    "test_castlike_FLOAT_to_BFLOAT16", "test_castlike_FLOAT_to_BFLOAT16_expanded"};

const fs::path test_data{ONNX_TEST_DATA};

struct Tally {
  int passed = 0;
  int refused = 0;
};

/// NumPy has no bfloat16, so these files call their elements uint16.
gd::HostTensor read_bfloat16(const fs::path& file) {
  std::string bytes = io_test::contents_of(file);
  bytes += "\x10\x10";  // The field data_type once more; the last one counts.
  gd::onnx::detail::ExternalData none;
  return gd::onnx::detail::TensorReader{bytes}.finish(none).value;
}

/// The values of "input" or "output" in one set of a case, up to the first that is not a tensor of
/// a supported type.
gd::NamedTensors values_of(const fs::path& set, const char* kind,
                           const std::vector<gd::onnx::ValueInfo>& declared) {
  gd::NamedTensors values;
  for (std::size_t i = 0; i < declared.size() && declared[i].unsupported.empty(); ++i) {
    const fs::path file = set / fmt::format("{}_{}.pb", kind, i);
    if (!fs::exists(file)) break;
    values[declared[i].name] = declared[i].dtype == gd::DType::bf16
                                   ? read_bfloat16(file)
                                   : gd::onnx::detail::read_tensor(file).value;
  }
  return values;
}

/// The executors that must conform, of those that this run has.
std::vector<std::string> executors() {
  std::vector<std::string> names;
  for (const gd::testing::Backend& each : gd::testing::backends())
    if (each.name == "reference" || each.name == "cpu" || each.name == "xla")
      names.push_back(each.name);
  REQUIRE(names.size() >= 2);
  return names;
}

void run_set(const gd::onnx::Model& model, const fs::path& set) {
  gd::NamedTensors inputs = values_of(set, "input", model.graph.inputs);
  const gd::Built program = gd::onnx::build(model, inputs);
  const gd::NamedTensors expected = values_of(set, "output", model.graph.outputs);
  REQUIRE(expected.size() == model.graph.outputs.size());
  for (const std::string& executor : executors()) {
    const gd::AnyResults results = gd::testing::backend(executor).open(program).run(inputs);
    for (const auto& output : expected) {
      INFO("output ", output.first, " on ", executor);
      CHECK(results[output.first].dtype() == output.second.dtype());
      CHECK(gd::testing::matches(results[output.first], output.second, tolerance));
    }
  }
}

Tally run_suites(std::initializer_list<const char*> suites) {
  REQUIRE_MESSAGE(fs::is_directory(test_data), "install libonnx-testdata: there is no ",
                  ONNX_TEST_DATA);
  Tally tally;
  std::set<fs::path> cases;
  for (const char* suite : suites)
    for (const auto& entry : fs::directory_iterator{test_data / suite}) cases.insert(entry.path());
  for (const fs::path& folder : cases) {
    const std::string name = folder.filename().string();
    if (name == truncating_case || misdeclared_cases.contains(name)) continue;
    INFO(name);
    try {
      const gd::onnx::Model model = gd::onnx::read(folder / "model.onnx");
      for (const auto& entry : fs::directory_iterator{folder})
        if (entry.is_directory()) run_set(model, entry.path());
      ++tally.passed;
    } catch (const gd::UnsupportedError& refusal) {
      const std::string reason = refusal.what();
      // An executor's refusal would mean that the import let through what cannot run.
      CHECK_MESSAGE(reason.starts_with("cannot import"), reason);
      ++tally.refused;
    } catch (const gd::Error& error) {
      FAIL_CHECK(std::string{error.what()});
    }
  }
  return tally;
}

}  // namespace

TEST_CASE("each node case passes or is refused") {
  const Tally tally = run_suites({"node"});
  CHECK(tally.passed == 813);
  CHECK(tally.refused == 114);
}

TEST_CASE("data that contradict their model's declaration are rejected by name") {
  for (const std::string& name : misdeclared_cases) {
    const fs::path folder = test_data / "node" / name;
    const gd::onnx::Model model = gd::onnx::read(folder / "model.onnx");
    io_test::check_contains(
        io_test::error_of<gd::GraphError>([&] { run_set(model, folder / "test_data_set_0"); }),
        "the input 'like' must be");
  }
}

TEST_CASE("a cast to bfloat16 gives the nearest value, where the data of ONNX 1.12 truncate") {
  const fs::path set = test_data / "node" / truncating_case / "test_data_set_0";
  const gd::onnx::Model model = gd::onnx::read(set.parent_path() / "model.onnx");
  gd::NamedTensors inputs = values_of(set, "input", model.graph.inputs);
  const gd::Built program = gd::onnx::build(model, inputs);
  for (const std::string& executor : executors()) {
    const gd::HostTensor output =
        gd::testing::backend(executor).open(program).run(inputs)["output"];
    CHECK(gd::testing::matches(output, inputs.at("input"), {0x1p-8, 0}));
    CHECK(inputs.at("input").at<gd::f32>(1) == doctest::Approx(0.48033667));
    CHECK(output.at<gd::f32>(1) == 0.48046875);  // Truncation gives 0.478515625.
  }
}

TEST_CASE("each PyTorch case passes") {
  const Tally tally = run_suites({"pytorch-converted", "pytorch-operator"});
  CHECK(tally.passed == 117);
}

TEST_CASE("each simple model passes or is refused") {
  const Tally tally = run_suites({"simple"});
  CHECK(tally.passed == 15);
  CHECK(tally.refused == 8);
}
