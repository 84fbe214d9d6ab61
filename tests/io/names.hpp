#pragma once

#include <string>

namespace io_test {

/// Quotes, escapes, control characters, markup, and characters of two, three and four bytes.
inline const std::string awkward_name =
    "a \"b\" 'c' \\n\n\t&amp; <i>{x|y} \u00e9\u4e2d\U0001F600\\";

}  // namespace io_test
