#pragma once

// fmt with nothing to link, unless the program has already included it in its own way.
#if !defined(FMT_VERSION) && !defined(FMT_HEADER_ONLY)
#define FMT_HEADER_ONLY 1
#endif

#include <fmt/format.h>

#include <string>
#include <string_view>

namespace graphdsl::detail {

/// `text` as a JSON string. `<` is escaped too, so that it is safe inside a page's script element.
inline std::string json_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') {
      quoted += {'\\', c};
    } else if (static_cast<unsigned char>(c) < 0x20 || c == '<') {
      quoted += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      quoted += c;
    }
  }
  return quoted + '"';
}

}  // namespace graphdsl::detail
