#include <graphdsl/io/onnx/reader.hpp>
#include <graphdsl/io/onnx/writer.hpp>
#include <io/files.hpp>
#include <onnx/models.hpp>

namespace gd = graphdsl;
namespace fs = std::filesystem;
using namespace models;
using namespace std::string_literals;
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

void put(const fs::path& file, std::string_view bytes) {
  fs::create_directories(file.parent_path());
  std::ofstream{file, std::ios::binary} << bytes;
}

const std::string weight_bytes{reinterpret_cast<const char*>(weight.data()), weight.byte_count()};
const std::string lfs_pointer =
    "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 8\n";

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
  put(scratch / "w.bin", "abc" + weight_bytes);
  const auto fault = [&](const onnx::detail::Location& where) {
    return error_of<gd::io::FileError>([&] { onnx::read(scratch.file(with_external(where))); });
  };
  CHECK(onnx::read(scratch.file(with_external({"w.bin", 3}))).graph.initializers.at(0).value ==
        weight);
  check_contains(fault({"w.bin", 4}),
                 "tensor 'w': it needs 8 bytes at offset 4 of 'w.bin', which has 11");
  check_contains(fault({"gone.bin", 0}), "cannot read its external data 'gone.bin'");
  check_contains(fault({"../w.bin", 0}), "outside the model's folder");
  check_contains(fault({(scratch / "w.bin").string(), 3}), "outside the model's folder");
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

TEST_CASE("a file of another format is named for what it is") {
  const std::pair<std::string, std::string_view> cases[] = {
      {"PK\3\4\0\0\10\10\0\0"s, "PyTorch checkpoint"},
      {"\x80\2\x8a\n\x6c\xfc\x9c\x46", "a pickle"},
      {"\x80\4\x95\x10\0\0\0\0"s, "a pickle"},
      {"\x14\0\0\0ORTM\0\0"s, "(.ort)"},
      {"\x80\2\0\0\0\0\0\0{\"w\":"s, "a safetensors file"},
      {"\x1f\x8b\10\0\0\0\0\0"s, "gzip"},
      {"\n<!DOCTYPE html>", "a web page"},
      {"Entry not found", "plain text"},
      {lfs_pointer, "Git LFS pointer"},
      {"", "it is empty"}};
  const Scratch scratch;
  for (const auto& each : cases) {
    check_contains(error_of<gd::io::FileError>([&] { onnx::read(scratch.file(each.first)); }),
                   each.second);
    check_contains(error_of<gd::io::FileError>([&] { onnx::parse(each.first); }), each.second);
  }
}

TEST_CASE("a Git LFS pointer is not taken for external data, though it has bytes enough") {
  const Scratch scratch;
  put(scratch / "w.bin", lfs_pointer);
  check_contains(error_of([&] {
                   onnx::read(scratch.file(with_external({"w.bin", 0})));
                 }),
                 "its external data 'w.bin' is a Git LFS pointer");
}

TEST_CASE("external data is found through symbolic links to the model" *
          doctest::skip(!io_test::has_links)) {
  const Scratch scratch;
  put(scratch / "w.bin", "not this");

  SUBCASE("beside the model itself") {
    put(scratch / "run7/model.onnx", with_external({"w.bin", 0}));
    put(scratch / "run7/w.bin", weight_bytes);
  }
  SUBCASE("in a download cache, where both are links to blobs") {
    put(scratch / "blobs/1", with_external({"w.bin", 0}));
    put(scratch / "blobs/2", weight_bytes);
    fs::create_directory(scratch / "run7");
    fs::create_symlink("../blobs/1", scratch / "run7/model.onnx");
    fs::create_symlink("../blobs/2", scratch / "run7/w.bin");
  }
  fs::create_symlink("run7/model.onnx", scratch / "latest.onnx");

  for (const char* name : {"latest.onnx", "run7/model.onnx"})
    CHECK(onnx::read(scratch / name).graph.initializers.at(0).value == weight);
  fs::remove(scratch / "run7/w.bin");
  fs::create_symlink("../w.bin", scratch / "run7/w.bin");
  check_contains(error_of([&] { onnx::read(scratch / "run7/model.onnx"); }), "outside the model's");
}
