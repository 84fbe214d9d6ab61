// Whatever the npy reader accepts must be written and read back unchanged, in any layout.

#include <graphdsl/io/npy.hpp>

#include "fuzz.hpp"

namespace format = graphdsl::io::detail::npy;
using graphdsl::io::detail::Source;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  graphdsl::HostTensor tensor;
  if (!fuzz::accepts(data, size, [&](const Source& source) { tensor = format::read(source); })) {
    return 0;
  }
  const graphdsl::io::NpyLayout layout{size % 2 == 0,
                                       size % 3 == 0 ? std::endian::big : std::endian::little};
  std::string bytes;
  format::write("copy", tensor, layout, fuzz::append_to(bytes));
  fuzz::require(format::read(Source{bytes, "copy"}) == tensor);
  return 0;
}
