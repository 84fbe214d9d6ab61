// Whatever the safetensors reader accepts must be written and read back unchanged.

#include <graphdsl/io/safetensors.hpp>

#include "fuzz.hpp"

namespace format = graphdsl::io::detail::safetensors;
using graphdsl::io::detail::Source;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  format::Header header;
  graphdsl::NamedTensors tensors;
  const auto parse = [&](const Source& source) {
    header = format::read_header(source);
    tensors = format::read(source, header);
  };
  if (!fuzz::accepts(data, size, parse)) return 0;

  std::string bytes;
  format::write("copy", tensors, header.metadata, fuzz::append_to(bytes));
  const Source copy{bytes, "copy"};
  const format::Header copied = format::read_header(copy);
  fuzz::require(copied.metadata == header.metadata && format::read(copy, copied) == tensors);
  return 0;
}
