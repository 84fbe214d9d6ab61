#pragma once

#include <concepts>
#include <cstddef>
#include <graphdsl/core/dtype.hpp>
#include <graphdsl/core/vec.hpp>
#include <string_view>

namespace graphdsl {

/// A string literal as a template argument, as in `feed<"x">`.
template <std::size_t Size>
struct Name {
  char characters[Size];

  constexpr Name(const char (&literal)[Size]) : characters{} {
    for (std::size_t i = 0; i < Size; ++i) characters[i] = literal[i];
  }
  constexpr operator std::string_view() const { return {characters, Size - 1}; }
};

namespace detail {

/// A string that can be built during compilation, which fmt and Clang's std::string cannot.
/// Messages are rare, so their code is kept out of line and is quick to compile.
class Text {
 public:
  GRAPHDSL_COLD constexpr Text& operator<<(std::string_view part) {
    characters_.append(part.data(), static_cast<int>(part.size()));
    return *this;
  }
  constexpr Text& operator<<(const char* part) { return *this << std::string_view{part}; }
  constexpr Text& operator<<(DType dtype) { return *this << name_of(dtype); }

  template <std::integral T>
  GRAPHDSL_COLD constexpr Text& operator<<(T number) {
    char digits[21]{};
    int first = 21;
    const bool negative = number < T{1} && number != T{0};
    auto rest = static_cast<unsigned long long>(number);
    if (negative) rest = 0 - rest;
    do digits[--first] = static_cast<char>('0' + rest % 10);
    while ((rest /= 10) != 0);
    if (negative) digits[--first] = '-';
    characters_.append(digits + first, 21 - first);
    return *this;
  }

  constexpr std::string_view view() const {
    return {characters_.data(), static_cast<std::size_t>(characters_.size())};
  }
  constexpr operator std::string_view() const { return view(); }
  constexpr bool empty() const { return characters_.empty(); }

 private:
  Vec<char> characters_;
};

/// FNV-1a. Initial values are seeded by it, so it must not change.
constexpr std::uint32_t hash_of(std::string_view text) {
  std::uint32_t hash = 2166136261U;
  for (const char *c = text.data(), *end = c + text.size(); c != end; ++c)
    hash = (hash ^ static_cast<unsigned char>(*c)) * 16777619U;
  return hash;
}

/// Whether a dotted path is `module` or lies below it: "h.1.w" is within "h.1", and "h.10" is not.
constexpr bool is_within(std::string_view path, std::string_view module) {
  return path.starts_with(module) && (path.size() == module.size() || path[module.size()] == '.');
}

/// Joins strings, integers, dtypes, shapes and tensor types.
template <class... Parts>
GRAPHDSL_COLD constexpr Text message(const Parts&... parts) {
  Text text;
  (text << ... << parts);
  return text;
}

}  // namespace detail
}  // namespace graphdsl
