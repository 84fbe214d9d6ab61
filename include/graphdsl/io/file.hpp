#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <graphdsl/core/error.hpp>
#include <graphdsl/io/text.hpp>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace graphdsl::io {

/// A file that cannot be read or written. The message starts with its path.
class FileError : public Error {
 public:
  FileError(const std::filesystem::path& path, std::string_view cause)
      : Error{fmt::format("{}: {}", detail::printable(path.native()), cause)} {}
};

namespace detail {

/// The most that one read or write call is asked to move; macOS refuses more than 2 GiB.
inline constexpr std::size_t largest_transfer = std::size_t{1} << 30;

inline std::string last_system_error() { return std::generic_category().message(errno); }

class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_{number} {}
  Descriptor(Descriptor&& other) noexcept : number_{std::exchange(other.number_, -1)} {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  int number() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_;
};

/// The bytes that a parser reads: a file or a piece of memory. Every read is checked against the
/// real size. Files are not mapped, so one that shrinks meanwhile gives an error and not a SIGBUS.
class Source {
 public:
  // O_NONBLOCK keeps a pipe with no writer from blocking the open.
  explicit Source(std::filesystem::path path)
      : path_{std::move(path)}, file_{::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)} {
    struct stat status {};
    if (!file_ || ::fstat(file_.number(), &status) != 0) {
      fail("cannot be opened: {}", last_system_error());
    }
    if (S_ISDIR(status.st_mode)) fail("is a folder, not a file");
    if (!S_ISREG(status.st_mode)) fail("is a pipe or a device; copy its contents to a file first");
    size_ = static_cast<std::uint64_t>(status.st_size);
  }

  /// `bytes` must outlive the source. Errors call it `name`.
  Source(std::string_view bytes, std::filesystem::path name)
      : path_{std::move(name)}, memory_{bytes}, size_{bytes.size()} {}

  const std::filesystem::path& path() const { return path_; }
  std::uint64_t size() const { return size_; }

  template <class... Args>
  [[noreturn]] void fail(fmt::format_string<Args...> cause, Args&&... args) const {
    throw FileError{path_, fmt::format(cause, std::forward<Args>(args)...)};
  }

  void require(std::uint64_t offset, std::uint64_t count) const {
    if (offset > size_ || count > size_ - offset) {
      fail("is truncated: {} bytes are needed at offset {}, but it has {} in all", count, offset,
           size_);
    }
  }

  /// A file's size alone does not bound what it asks for, since it may be sparse.
  void require_memory(std::uint64_t bytes) const {
    static const auto installed = static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES)) *
                                  static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
    if (bytes > installed) {
      fail("is too large: it needs {} bytes of memory, and this machine has {}", bytes, installed);
    }
  }

  void read(std::uint64_t offset, void* destination, std::size_t count) const {
    require(offset, count);
    if (!file_) {
      if (count > 0) std::memcpy(destination, memory_.data() + offset, count);
      return;
    }
    for (std::size_t done = 0; done < count;) {
      const ssize_t got =
          ::pread(file_.number(), static_cast<char*>(destination) + done,
                  std::min(count - done, largest_transfer), static_cast<off_t>(offset + done));
      if (got > 0) done += static_cast<std::size_t>(got);
      if (got == 0) fail("was truncated while it was being read");
      if (got < 0 && errno != EINTR) fail("cannot be read: {}", last_system_error());
    }
  }

  std::string text(std::uint64_t offset, std::uint64_t count) const {
    require(offset, count);
    require_memory(count);
    std::string bytes(count, '\0');
    read(offset, bytes.data(), bytes.size());
    return bytes;
  }

  /// What the first bytes show this to be, for a parser that has refused it. Empty if unknown.
  std::string_view foreign_format() const {
    using namespace std::string_view_literals;
    constexpr std::pair<std::string_view, std::string_view> signatures[] = {
        {"version https://git-lfs", "a Git LFS pointer; run 'git lfs pull' to get the real file"},
        {"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint or an .npz"},
        {"\x80\x02\x8a\x0a", "a pickled PyTorch checkpoint"},
        {"\x1f\x8b\x08", "compressed with gzip; unpack it first"},
        {"\x93NUMPY", "an npy file"},
        {"GGUF", "a GGUF file"},
        {"\x89HDF", "an HDF5 file"},
        {"<!DOCTYPE", "a web page, perhaps from a failed download"},
        {"<!doctype", "a web page, perhaps from a failed download"},
        {"<html", "a web page, perhaps from a failed download"},
        {"\xef\xbb\xbf", "text with a byte-order mark, perhaps saved by an editor"}};
    const std::string start = text(0, std::min<std::uint64_t>(size_, 32));
    if (start.empty()) return "empty";
    for (const auto& [signature, description] : signatures)
      if (start.starts_with(signature)) return description;
    if (start.size() > 9 && start.substr(4, 6) == "\0\0\0\0{\""sv) return "a safetensors file";
    if (start.starts_with("{\"") || start.starts_with("{\n") || start.starts_with("{\r")) {
      return "JSON text";
    }
    return {};
  }

 private:
  std::filesystem::path path_;
  Descriptor file_;
  std::string_view memory_;
  std::uint64_t size_ = 0;
};

}  // namespace detail
}  // namespace graphdsl::io
