#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <graphdsl/io/file.hpp>
#include <string>
#include <string_view>

namespace fuzz {

inline constexpr std::string_view file_name = "fuzzed.bin";

inline void require(bool holds) {
  if (!holds) std::abort();
}

/// Calls `parse` on the input. It may refuse it, but only with one short line that names the file.
/// Returns whether it was accepted.
template <class Parse>
bool accepts(const std::uint8_t* data, std::size_t size, const Parse& parse) {
  try {
    parse(graphdsl::io::detail::Source{{reinterpret_cast<const char*>(data), size}, file_name});
    return true;
  } catch (const graphdsl::Error& error) {
    const std::string_view message = error.what();
    require(message.find(file_name) != message.npos && message.size() < 2000);
    require(graphdsl::io::detail::is_utf8(message) && message.find('\n') == message.npos);
    return false;
  }
}

/// A writer's destination that collects the bytes in `bytes`.
inline auto append_to(std::string& bytes) {
  return [&bytes](const void* data, std::size_t count) {
    bytes.append(static_cast<const char*>(data), count);
  };
}

}  // namespace fuzz
