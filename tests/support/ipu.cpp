#include <graphdsl/ipu.hpp>
#include <support/ipu.hpp>
#include <support/register.hpp>

namespace graphdsl::testing {

AnySession open_on_ipu(const Built& program, const ipu::Target& target,
                       const ipu::Options& options) {
  return Session{program, ipu::Model{target, options}};
}

[[maybe_unused]] static const bool has_ipu =
    register_backend("ipu", [] { return ipu::Model{}; }) &&
    // Tests have small tensors, which would otherwise each stay on one tile.
    register_backend("ipu, 4 tiles", [] {
      return ipu::Model{ipu::mk2.with_tiles(4), {.min_tile_bytes = 4}};
    });

}  // namespace graphdsl::testing
