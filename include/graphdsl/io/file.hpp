#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <graphdsl/files/system.hpp>
#include <graphdsl/io/signatures.hpp>
#include <string>
#include <string_view>
#include <utility>

namespace graphdsl::io::detail {

/// The bytes that a parser reads: a file or a piece of memory. Every read is checked against the
/// real size. Files are not mapped, so one that shrinks meanwhile gives an error and not a SIGBUS.
class Source {
 public:
  explicit Source(std::filesystem::path path)
      : path_{std::move(path)}, file_{os::open_to_read(path_.c_str())} {
    os::FileStatus status;
    if (!file_ || !os::status_of(file_.get(), status)) {
      fail("cannot be opened: {}", last_system_error());
    }
    if (status.kind == os::FileKind::folder) fail("is a folder, not a file");
    if (status.kind == os::FileKind::other)
      fail("is a pipe or a device; copy its contents to a file first");
    size_ = status.size;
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
    static const std::uint64_t installed = os::installed_memory();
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
      const std::int64_t got =
          os::read_at(file_.get(), offset + done, static_cast<char*>(destination) + done,
                      one_transfer(count - done));
      if (got == 0) fail("was truncated while it was being read");
      if (got < 0) fail("cannot be read: {}", last_system_error());
      done += static_cast<std::size_t>(got);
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
    return format_of(text(0, std::min<std::uint64_t>(size_, signature_bytes)));
  }

 private:
  std::filesystem::path path_;
  Descriptor file_;
  std::string_view memory_;
  std::uint64_t size_ = 0;
};

}  // namespace graphdsl::io::detail
