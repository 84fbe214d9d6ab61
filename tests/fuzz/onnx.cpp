// The ONNX reader accepts its input or refuses it with a clear error.

#include <graphdsl/io/onnx/reader.hpp>

#include "fuzz.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  fuzz::accepts(data, size, [](const graphdsl::io::detail::Source& source) {
    graphdsl::onnx::parse(source.text(0, source.size()), source.path());
  });
  return 0;
}
