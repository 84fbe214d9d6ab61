#include <graphdsl/io/onnx/reader.hpp>
#include <graphdsl/io/onnx/writer.hpp>
#include <io/files.hpp>
#include <onnx/models.hpp>

namespace gd = graphdsl;
using namespace models;
using io_test::check_contains, io_test::error_of, io_test::Scratch;

namespace {

const gd::HostTensor weight{{2}, {1.5F, -2.F}};

std::string bytes_of(const std::string& encoded_graph) {
  return onnx::detail::encode_preamble(model({}), encoded_graph.size()) + encoded_graph;
}

/// A model whose one initializer is `weight`, at `where`.
std::string with_external(const onnx::detail::Location& where) {
  return bytes_of(onnx::detail::encode(
      graph({}, {}, {}, {{"w", weight}}),
      [&](const onnx::Tensor& tensor) { return onnx::detail::encode(tensor, &where); }));
}

}  // namespace

TEST_CASE("names survive, and a file cut short anywhere is an error that names it") {
  const std::string& name = io_test::awkward_name;
  const std::string bytes = bytes_of(onnx::detail::encode(
      graph({}, {node("Concat", {"x", name}, {"y"}, {integer("axis", 0)})}, {}, {{name, weight}})));
  const onnx::Graph whole = onnx::parse(bytes).graph;
  CHECK(whole.nodes.at(0).inputs == Names{"x", name});
  CHECK(whole.initializers.at(0).value == weight);
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    check_contains(
        error_of<gd::io::FileError>([&] { onnx::parse(bytes.substr(0, size), "cut.onnx"); }),
        "cut.onnx: cannot be read as ONNX");
  }
}

TEST_CASE("external data is read from beside the model, and from nowhere else") {
  const Scratch scratch;
  std::ofstream{scratch / "w.bin", std::ios::binary}
      << "abc"
      << std::string_view{reinterpret_cast<const char*>(weight.data()), weight.byte_count()};
  const auto fault = [&](const onnx::detail::Location& where) {
    return error_of<gd::io::FileError>([&] { onnx::read(scratch.file(with_external(where))); });
  };
  CHECK(onnx::read(scratch.file(with_external({"w.bin", 3}))).graph.initializers.at(0).value ==
        weight);
  check_contains(fault({"w.bin", 4}),
                 "tensor 'w': it needs 8 bytes at offset 4 of 'w.bin', which has 11");
  check_contains(fault({"gone.bin", 0}), "cannot read its external data 'gone.bin'");
  check_contains(fault({"../w.bin", 0}), "outside the model's folder");
  check_contains(fault({scratch / "w.bin", 3}), "outside the model's folder");
  check_contains(error_of([] {
                   onnx::parse(with_external({"w.bin", 3}));
                 }),
                 "read the model from its file");
}

TEST_CASE("graphs may be nested only so deep") {
  onnx::Graph nested;
  const auto wrap = [&] {
    nested = graph({}, {node("Loop", {}, {"y"}, {body("body", nested)})}, {});
  };
  const auto fault = [&] {
    return error_of([&] { onnx::parse(bytes_of(onnx::detail::encode(nested))); });
  };
  for (int depth = 0; depth < onnx::detail::max_nesting; ++depth) wrap();
  CHECK(fault() == "no error");
  wrap();
  check_contains(fault(), "nested more than 32 deep");
}
