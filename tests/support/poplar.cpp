#include <graphdsl/poplar.hpp>
#include <support/register.hpp>

// Meson's `poplar` option sets this. The stand-in poses as an IPUModel.
#ifndef GRAPHDSL_POPLAR_DEVICE
#define GRAPHDSL_POPLAR_DEVICE ipu_model
#endif

namespace graphdsl::testing {

[[maybe_unused]] static const bool has_poplar = register_backend("poplar", [] {
  return poplar::Executor{{.device = poplar::Device::GRAPHDSL_POPLAR_DEVICE, .model_tiles = 4}};
});

}  // namespace graphdsl::testing
