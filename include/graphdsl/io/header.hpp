#pragma once

#include <algorithm>
#include <filesystem>
#include <graphdsl/files/atomic_file.hpp>
#include <graphdsl/runtime/host_tensor.hpp>
#include <string>
#include <string_view>

GRAPHDSL_IEEE_BEGIN
// Weights as C++ source, for a `gd::Function` to read where they lie.
namespace graphdsl::io {
namespace detail::header {

inline bool is_identifier(std::string_view name) {
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  const auto belongs = [&](char c) {
    return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
  };
  return !name.empty() && !is_digit(name[0]) && std::ranges::all_of(name, belongs);
}

/// An octal escape has an end, where a hexadecimal one would take in the letters after it.
inline std::string string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char c : text) {
    const bool is_plain = c >= ' ' && c <= '~' && c != '"' && c != '\\' && c != '?';
    literal +=
        is_plain ? std::string(1, c) : fmt::format("\\{:03o}", static_cast<unsigned char>(c));
  }
  return literal + '"';
}

/// Source that gives exactly this value.
template <class T>
std::string literal(const T& value) {
  if constexpr (std::is_floating_point_v<T>) {
    using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
    const std::string digits = fmt::format("{}", value);
    const bool looks_whole = digits.find_first_of(".e") == std::string::npos;
    if (graphdsl::detail::is_finite(value))
      return digits + (looks_whole ? ".0" : "") + (sizeof(T) == 4 ? "F" : "");
    return fmt::format("std::bit_cast<graphdsl::{}>(std::uint{}_t{{{:#x}}})", name_of(dtype_of<T>),
                       8 * sizeof(T), __builtin_bit_cast(Bits, value));
  } else if constexpr (FloatElement<T>) {
    return fmt::format("graphdsl::{}::from_bits({:#x})", name_of(dtype_of<T>), value.bits);
  } else if constexpr (std::is_same_v<T, i64>) {
    return value == std::numeric_limits<i64>::min() ? "INT64_MIN" : fmt::format("{}", value);
  } else {
    return fmt::format("{}", value);
  }
}

inline void write_array(AtomicFile& file, std::string_view name, const HostTensor& tensor) {
  constexpr std::size_t line_length = 100;
  constexpr std::size_t block = 1 << 16;
  const DType dtype = tensor.dtype();
  std::string text = fmt::format("alignas(16) inline constexpr {}{} {}[{}] = {{",
                                 dtype == DType::boolean ? "" : "graphdsl::", name_of(dtype), name,
                                 std::max(tensor.size(), i64{1}));
  std::size_t column = line_length;
  visit_dtype(dtype, [&]<class T>(T) {
    for (const T& value : tensor.values<T>()) {
      const std::string item = fmt::format(" {},", literal(value));
      if (column + item.size() > line_length) {
        text += "\n ";
        column = 1;
      }
      text += item;
      column += item.size();
      if (text.size() >= block) file.write(std::exchange(text, {}));
    }
  });
  file.write(text + "\n};\n");
}

}  // namespace detail::header

/// Saves a header that defines `name`, an array of `gd::Weight` for `gd::Function<program, name>`.
inline void write_header(const std::filesystem::path& path, const NamedTensors& tensors,
                         std::string_view name) {
  if (!detail::header::is_identifier(name))
    throw FileError{path, fmt::format("cannot be saved: '{}' is not a name that C++ allows",
                                      detail::printable(name))};
  if (tensors.empty()) throw FileError{path, "cannot be saved: there are no tensors"};
  detail::AtomicFile file{path};
  file.write(
      "// Written by graphdsl::io::write_header.\n#pragma once\n\n#include "
      "<graphdsl/function/weight.hpp>\n\n"
      "// clang-format off\n// NOLINTBEGIN\n");
  std::string table = fmt::format("inline constexpr graphdsl::Weight {}[] = {{\n", name);
  for (int i = 0; const auto& [key, tensor] : tensors) {
    const std::string array = fmt::format("{}_{}", name, i++);
    detail::header::write_array(file, array, tensor);
    const std::string extents = to_string(tensor.shape());
    table += fmt::format("  {{{}, {{graphdsl::DType::{}, {{{}}}}}, {}}},\n",
                         detail::header::string_literal(key),
                         tensor.dtype() == DType::boolean ? "boolean" : name_of(tensor.dtype()),
                         extents.substr(1, extents.size() - 2), array);
  }
  file.write(table + "};\n// NOLINTEND\n// clang-format on\n");
  file.commit();
}

}  // namespace graphdsl::io
GRAPHDSL_IEEE_END
