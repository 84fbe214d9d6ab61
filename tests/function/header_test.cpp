#include <graphdsl/io/header.hpp>
#include <io/files.hpp>

#include "trained_line.hpp"

namespace {

namespace gd = graphdsl;
using gd::HostTensor;

/// What trained_line.hpp was written from.
gd::NamedTensors line_and_awkward_tensors() {
  using Floats = std::numeric_limits<float>;
  return {
      {"line.bias", {{2}, {0.5F, -1.0F}}},
      {"line.weight", {{2, 2}, {1.0F, 2.0F, 3.0F, 4.0F}}},
      {"odd \"?\\\né",
       {{6}, {0.1F, -0.0F, 1e20F, Floats::denorm_min(), -Floats::infinity(), Floats::quiet_NaN()}}},
      {"other.bool", {{}, {true}}},
      {"other.empty", HostTensor{{gd::DType::i8, {0, 3}}}},
      {"other.f16", {{1}, {gd::f16{0.1}}}},
      {"other.f64", {{2}, {1.0 / 3, 1e300}}},
      {"other.i64", {{1}, {std::numeric_limits<gd::i64>::min()}}},
      {"other.i8", {{2}, {gd::i8{-128}, gd::i8{65}}}}};
}

}  // namespace

TEST_CASE("a header of weights compiles to the bits that it was written from") {
  const gd::NamedTensors tensors = line_and_awkward_tensors();
  const io_test::Scratch folder;
  gd::io::write_header(folder / "line.hpp", tensors, "trained_line");
  CHECK(io_test::contents_of(folder / "line.hpp") ==
        io_test::contents_of("tests/function/trained_line.hpp"));
  REQUIRE(std::size(trained_line) == tensors.size());
  for (const gd::Weight& weight : trained_line) {
    const HostTensor& tensor = tensors.at(std::string{weight.name});
    REQUIRE(weight.type == tensor.type());
    CHECK(std::memcmp(weight.elements, tensor.data(), tensor.byte_count()) == 0);
  }
}

TEST_CASE("a header that would not compile is not written") {
  const io_test::Scratch folder;
  const auto error_for = [&](const gd::NamedTensors& tensors, const char* name) {
    return io_test::error_of([&] { gd::io::write_header(folder / "line.hpp", tensors, name); });
  };
  CHECK(error_for(line_and_awkward_tensors(), "my-net")
            .ends_with("'my-net' is not a name that C++ allows"));
  CHECK(error_for({}, "net").ends_with("there are no tensors"));
  CHECK(folder.file_count() == 0);
}
