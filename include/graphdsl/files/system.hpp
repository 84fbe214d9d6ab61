#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <graphdsl/core/error.hpp>
#include <graphdsl/files/text.hpp>
#include <graphdsl/runtime/os.hpp>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

// What reading and writing files share: names, errors, descriptors and symbolic links.
namespace graphdsl::io {
namespace detail {

namespace os = graphdsl::detail::os;

/// Messages and the names within files are in UTF-8, whatever the system's paths are in.
inline std::string text_of(const std::filesystem::path& path) { return os::to_utf8(path.native()); }
inline std::filesystem::path path_of(std::string_view text) { return os::from_utf8(text); }

}  // namespace detail

/// A file that cannot be read or written. The message starts with its path.
class FileError : public Error {
 public:
  FileError(const std::filesystem::path& path, std::string_view cause)
      : Error{fmt::format("{}: {}", detail::printable(detail::text_of(path)), cause)} {}
};

namespace detail {

/// How much of `count` bytes one read or write is asked to move; macOS refuses more than 2 GiB.
inline std::uint32_t one_transfer(std::size_t count) {
  return static_cast<std::uint32_t>(std::min(count, std::size_t{1} << 30));
}

/// In the words of `errno`, on Windows too wherever it has an equivalent.
inline std::string last_system_error() {
  const int code = os::last_error();
  return std::system_category().default_error_condition(code).message();
}

class Descriptor {
 public:
  explicit Descriptor(os::File file = os::no_file) : file_{file} {}
  Descriptor(Descriptor&& other) noexcept : file_{std::exchange(other.file_, os::no_file)} {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(file_, other.file_);
    return *this;
  }
  ~Descriptor() {
    if (*this) os::close(file_);
  }

  os::File get() const { return file_; }
  explicit operator bool() const { return file_ != os::no_file; }

 private:
  os::File file_;
};

/// `path`, and then each path that its symbolic links lead to. The last is no link.
inline std::vector<std::filesystem::path> link_chain(const std::filesystem::path& path) {
  constexpr std::size_t most_links = 40;  // Linux's own limit.
  std::vector chain{path};
  while (chain.size() <= most_links) {
    std::error_code not_a_link;
    const std::filesystem::path next = std::filesystem::read_symlink(chain.back(), not_a_link);
    if (not_a_link) return chain;
    chain.push_back(chain.back().parent_path() / next);
  }
  throw FileError{path, "its symbolic links form a loop"};
}

}  // namespace detail
}  // namespace graphdsl::io
