#pragma once

#include <atomic>
#include <filesystem>
#include <graphdsl/files/system.hpp>
#include <string_view>

namespace graphdsl::io::detail {

/// Writes a file so that its path holds the previous contents or all of the new ones, whatever
/// happens. The bytes go to a draft in the same folder, which `commit` flushes and renames.
/// Saving through a symbolic link replaces the file that it points to, and keeps the link.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path)
      : path_{path}, target_{link_chain(path).back()} {
    os::FileStatus previous;
    const bool replaces = os::status_of(target_.c_str(), previous);
    if (replaces && previous.kind != os::FileKind::regular) {
      throw FileError{path_, "cannot be saved: it is a folder, a pipe or a device"};
    }
    // A rename would succeed on a read-only file, which its owner meant to keep.
    if (replaces && !os::is_writable(target_.c_str())) fail();
    const unsigned permissions = replaces ? previous.permissions : 0666;
    // A draft with no name leaves nothing behind if the process is killed.
    file_ = Descriptor{os::create_unnamed(folder().c_str(), permissions)};
    if (!file_) {
      name_draft([&](const os::PathChar* name) {
        file_ = Descriptor{os::create(name, permissions)};
        return static_cast<bool>(file_);
      });
    }
    if (replaces) os::copy_access(file_.get(), previous);
  }

  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile() {
    if (!draft_.empty()) os::remove(draft_.c_str());
  }

  /// The file that is replaced, at the end of any symbolic links.
  const std::filesystem::path& target() const { return target_; }

  void write(const void* bytes, std::size_t count) {
    for (std::size_t done = 0; done < count;) {
      const std::int64_t put = os::write(file_.get(), static_cast<const char*>(bytes) + done,
                                         one_transfer(count - done));
      if (put < 0) fail();
      done += static_cast<std::size_t>(put);
    }
  }
  void write(std::string_view bytes) { write(bytes.data(), bytes.size()); }

  void commit() {
    if (!os::flush(file_.get())) fail();
    if (draft_.empty())
      name_draft([&](const os::PathChar* name) { return os::give_name(file_.get(), name); });
    file_ = Descriptor{};  // On Windows, an open file would stand in the way of the next save.
    const std::filesystem::path parent = folder();
    if (!os::replace(draft_.c_str(), target_.c_str(), parent.c_str())) fail();
    draft_.clear();
  }

 private:
  std::filesystem::path folder() const {
    return target_.has_parent_path() ? target_.parent_path() : ".";
  }

  /// Tries names until `create` makes one that was free.
  template <class Create>
  void name_draft(const Create& create) {
    static std::atomic<unsigned> drafts{0};
    for (;;) {
      auto name = folder() / fmt::format(".graphdsl-{}-{}.tmp", os::process_id(), drafts++);
      if (create(name.c_str())) return name.swap(draft_);
      if (!os::name_was_taken()) fail();
    }
  }

  [[noreturn]] void fail() const {
    throw FileError{path_, fmt::format("cannot be saved: {}", last_system_error())};
  }

  std::filesystem::path path_;
  std::filesystem::path target_;
  std::filesystem::path draft_;  ///< Empty while the draft has no name.
  Descriptor file_;
};

inline void write_file(const std::filesystem::path& path, std::string_view contents) {
  AtomicFile file{path};
  file.write(contents);
  file.commit();
}

}  // namespace graphdsl::io::detail
