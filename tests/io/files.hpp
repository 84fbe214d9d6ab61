#pragma once

#include <doctest/doctest.h>

#include <filesystem>
#include <fstream>
#include <graphdsl/io/file.hpp>
#include <iterator>
#include <random>
#include <string>
#include <string_view>

#include "names.hpp"

namespace io_test {

/// MinGW's <filesystem> can neither make nor read symbolic links.
#if defined(_WIN32)
inline constexpr bool has_links = false;
#else
inline constexpr bool has_links = true;
#endif

/// A folder that lasts as long as this does.
class Scratch {
 public:
  Scratch() {
    std::random_device random;
    folder_ = std::filesystem::temp_directory_path() /
              fmt::format("graphdsl-io-{:x}-{:x}", random(), random());
    REQUIRE(std::filesystem::create_directory(folder_));
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  std::filesystem::path operator/(std::string_view name) const { return folder_ / name; }

  std::filesystem::path file(std::string_view bytes) const {
    std::ofstream{folder_ / "given", std::ios::binary} << bytes;
    return folder_ / "given";
  }

  auto file_count() const {
    return std::distance(std::filesystem::directory_iterator{folder_}, {});
  }

 private:
  std::filesystem::path folder_;
};

inline std::string contents_of(const std::filesystem::path& path) {
  const graphdsl::io::detail::Source source{path};
  return source.text(0, source.size());
}

/// The message of the error that `fn` throws.
template <class Error = graphdsl::Error, class Fn>
std::string error_of(const Fn& fn) {
  try {
    fn();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

inline void check_contains(const std::string& text, std::string_view part) {
  INFO("in: ", text);
  INFO("wanted: ", std::string{part});
  CHECK(text.find(part) != std::string::npos);
}

}  // namespace io_test
