#pragma once

#include <graphdsl/core/shape.hpp>
#include <string_view>

namespace graphdsl {

/// A trained tensor in constant memory. `io::write_header` writes an array of them.
struct Weight {
  std::string_view name;
  TensorType type;
  const void* elements;  ///< Dense and row-major.
};

}  // namespace graphdsl
