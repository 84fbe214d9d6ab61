#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <graphdsl/core/text.hpp>
#include <string>

#if defined(_WIN32)
#include <process.h>
#else
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#endif

#if defined(__linux__)
#include <sched.h>
#include <sys/mman.h>
#endif

// All that the library asks of the operating system: declared once, then defined for Windows and
// for POSIX. Every program compiles this, so it uses neither <thread>, <filesystem> nor fmt.
namespace graphdsl::detail::os {

#if defined(_WIN32)
struct Thread {
  std::intptr_t handle;
  void* (*work)(void*);
  void* argument;
};
using File = std::intptr_t;
using PathChar = wchar_t;
#else
using Thread = pthread_t;
using File = int;
using PathChar = char;
#endif

/// `thread` must stay where it is until it is joined.
inline bool start(Thread& thread, void* (*work)(void*), void* argument);
inline void join(const Thread& thread);
/// The cores on which this thread may be scheduled.
inline int allowed_cores();
inline int process_id();
inline void call_in_forked_children(void (*hook)());

inline std::uint64_t installed_memory();
inline void prefer_huge_pages([[maybe_unused]] void* bytes, [[maybe_unused]] std::size_t count) {
#if defined(MADV_HUGEPAGE)
  madvise(bytes, count, MADV_HUGEPAGE);
#endif
}

/// Windows names files in UTF-16. Elsewhere these two keep the bytes as they are.
inline std::string to_utf8(std::basic_string_view<PathChar> name);
inline std::basic_string<PathChar> from_utf8(std::string_view name);

/// Why the last call failed, as a code of `std::system_category()`.
inline int last_error();
inline bool name_was_taken();

inline constexpr File no_file = -1;

enum class FileKind : std::uint8_t { regular, folder, other };

struct FileStatus {
  FileKind kind = FileKind::other;
  std::uint64_t size = 0;
  unsigned permissions = 0;  ///< This and what follows are POSIX's alone.
  unsigned owner = 0;
  unsigned group = 0;
};

inline bool status_of(File file, FileStatus& status);
inline bool status_of(const PathChar* path, FileStatus& status);
inline bool is_writable(const PathChar* path);

/// Does not wait for a pipe to have a writer.
inline File open_to_read(const PathChar* path);
/// Fails if the name is taken.
inline File create(const PathChar* path, unsigned permissions);
inline void close(File file);
/// Gives `file` the owner and the permissions of `model`, as far as the process may.
inline void copy_access(File file, const FileStatus& model);

/// These two move at most `count` bytes, and give how many, or -1. Only the file's end gives 0.
inline std::int64_t read_at(File file, std::uint64_t offset, void* bytes, std::uint32_t count);
inline std::int64_t write(File file, const void* bytes, std::uint32_t count);
/// Waits until the file would survive a power cut.
inline bool flush(File file);

/// Renames `from` in one step, over any file at `to`. Both are in `folder`.
inline bool replace(const PathChar* from, const PathChar* to, const PathChar* folder);
inline void remove(const PathChar* path);

/// Null, with the reason in `cause`, if it cannot be loaded. `path` is in UTF-8.
inline void* load_library(const std::string& path, std::string& cause);
inline void* find_symbol(void* library, const char* name);
inline void unload_library(void* library);

/// A file that vanishes unless it is given a name. Only Linux has them.
inline File create_unnamed([[maybe_unused]] const PathChar* folder,
                           [[maybe_unused]] unsigned permissions) {
#if defined(O_TMPFILE)
  if (::access("/proc/self/fd", X_OK) == 0)
    return ::open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, permissions);
#endif
  return no_file;
}

inline bool give_name([[maybe_unused]] File unnamed, [[maybe_unused]] const PathChar* path) {
#if defined(O_TMPFILE)
  char link[32];
  std::snprintf(link, sizeof link, "/proc/self/fd/%d", unnamed);
  return ::linkat(AT_FDCWD, link, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
#else
  return false;
#endif
}

/// One of the files in which Linux describes a process. Empty if it cannot be read.
GRAPHDSL_COLD inline Text read_file([[maybe_unused]] std::string_view folder,
                                    [[maybe_unused]] std::string_view name) {
  Text contents;
#if !defined(_WIN32)
  Text path;
  const char terminator = '\0';
  path << folder << name << std::string_view{&terminator, 1};
  std::FILE* const file = std::fopen(path.view().data(), "re");
  if (file == nullptr) return contents;
  char block[1024];
  while (std::feof(file) == 0 && std::ferror(file) == 0)
    contents << std::string_view{block, std::fread(block, 1, sizeof block, file)};
  std::fclose(file);
#endif
  return contents;
}

#if defined(_WIN32)

// <windows.h> would give the user's code thousands of macros. These declarations have only their
// symbols in common with it, so a program may include it before or after them.
namespace win32 {

using Handle = std::intptr_t;
using Word = std::uint32_t;
using Name = const wchar_t*;

struct Overlapped {
  std::uintptr_t internal[2];
  std::uint64_t offset;
  Handle event;
};
struct MemoryStatus {
  Word size;
  Word load;
  std::uint64_t installed;
  std::uint64_t others[6];
};
struct FileInformation {
  Word attributes;
  Word times_and_volume[7];
  Word size_high;
  Word size_low;
  Word links_and_index[3];
};

inline constexpr Word forever = 0xFFFFFFFF;
inline constexpr Word utf8 = 65001;
inline constexpr Word generic_read = 0x80000000;
inline constexpr Word generic_write = 0x40000000;
inline constexpr Word share_all = 7;
inline constexpr Word create_new = 1;
inline constexpr Word open_existing = 3;
inline constexpr Word backup_semantics = 0x02000000;  // Without it, a folder cannot be opened.
inline constexpr Word attribute_read_only = 0x01;
inline constexpr Word attribute_directory = 0x10;
inline constexpr Word type_disk = 1;
inline constexpr Word move_replace_existing = 1;
inline constexpr Word move_write_through = 8;
inline constexpr Word error_access_denied = 5;
inline constexpr Word error_sharing_violation = 32;
inline constexpr Word error_end_of_file = 38;
inline constexpr Word error_file_exists = 80;

Word last_error() __asm__("GetLastError");
void set_last_error(Word) __asm__("SetLastError");
void sleep(Word milliseconds) __asm__("Sleep");
Word wait_for(Handle, Word milliseconds) __asm__("WaitForSingleObject");
void lock(void**) __asm__("AcquireSRWLockExclusive");
void unlock(void**) __asm__("ReleaseSRWLockExclusive");
int sleep_on(void** condition, void** lock, Word, Word) __asm__("SleepConditionVariableSRW");
void wake_all(void** condition) __asm__("WakeAllConditionVariable");
int close(Handle) __asm__("CloseHandle");
Handle this_process() __asm__("GetCurrentProcess");
int affinity(Handle, std::uintptr_t*, std::uintptr_t*) __asm__("GetProcessAffinityMask");
int memory_status(MemoryStatus*) __asm__("GlobalMemoryStatusEx");
int narrow(Word, Word, Name, int, char*, int, const char*, int*) __asm__("WideCharToMultiByte");
int widen(Word, Word, const char*, int, wchar_t*, int) __asm__("MultiByteToWideChar");
Handle open(Name, Word access, Word, void*, Word how, Word flags, Handle) __asm__("CreateFileW");
Word file_type(Handle) __asm__("GetFileType");
int file_information(Handle, FileInformation*) __asm__("GetFileInformationByHandle");
Word attributes(Name) __asm__("GetFileAttributesW");
int read(Handle, void*, Word, Word* done, Overlapped*) __asm__("ReadFile");
int write(Handle, const void*, Word, Word* done, Overlapped*) __asm__("WriteFile");
int flush(Handle) __asm__("FlushFileBuffers");
int move(Name from, Name to, Word flags) __asm__("MoveFileExW");
int remove(Name) __asm__("DeleteFileW");
void* load_library(Name) __asm__("LoadLibraryW");
void* find_symbol(void*, const char*) __asm__("GetProcAddress");
int free_library(void*) __asm__("FreeLibrary");

}  // namespace win32

inline bool start(Thread& thread, void* (*work)(void*), void* argument) {
  thread.work = work;
  thread.argument = argument;
  const auto run = [](void* erased) -> unsigned {
    const auto& self = *static_cast<const Thread*>(erased);
    self.work(self.argument);
    return 0;
  };
  thread.handle = static_cast<win32::Handle>(_beginthreadex(nullptr, 0, run, &thread, 0, nullptr));
  return thread.handle != 0;
}

inline void join(const Thread& thread) {
  win32::wait_for(thread.handle, win32::forever);
  win32::close(thread.handle);
}

class Sleepers {
 public:
  template <class Test>
  void sleep_while(const Test& test) {
    win32::lock(&lock_);
    while (test()) win32::sleep_on(&condition_, &lock_, win32::forever, 0);
    win32::unlock(&lock_);
  }
  void wake() {
    win32::lock(&lock_);  // So that nobody is between their test and their sleep.
    win32::unlock(&lock_);
    win32::wake_all(&condition_);
  }

 private:
  void* lock_ = nullptr;
  void* condition_ = nullptr;
};

inline int allowed_cores() {
  std::uintptr_t allowed = 0;
  std::uintptr_t present = 0;
  if (win32::affinity(win32::this_process(), &allowed, &present) == 0) return 1;
  // The masks are empty once a process has threads in several groups of up to 64 cores.
  constexpr int cores_in_group = 64;
  return allowed != 0 ? __builtin_popcountll(allowed) : cores_in_group;
}

inline int process_id() { return _getpid(); }
inline void call_in_forked_children(void (*)()) {}  // Windows has no fork.

inline std::uint64_t installed_memory() {
  win32::MemoryStatus status{};
  status.size = sizeof status;
  return win32::memory_status(&status) != 0 ? status.installed : UINT64_MAX;
}

inline std::string to_utf8(std::wstring_view name) {
  const auto count = static_cast<int>(name.size());
  std::string text(3 * name.size(), '\0');
  text.resize(
      win32::narrow(win32::utf8, 0, name.data(), count, text.data(), 3 * count, nullptr, nullptr));
  return text;
}

inline std::wstring from_utf8(std::string_view name) {
  const auto count = static_cast<int>(name.size());
  std::wstring text(name.size(), L'\0');
  text.resize(win32::widen(win32::utf8, 0, name.data(), count, text.data(), count));
  return text;
}

inline int last_error() { return static_cast<int>(win32::last_error()); }
inline bool name_was_taken() { return win32::last_error() == win32::error_file_exists; }

inline bool status_of(File file, FileStatus& status) {
  status = {};
  if (win32::file_type(file) != win32::type_disk) return true;
  win32::FileInformation found{};
  if (win32::file_information(file, &found) == 0) return false;
  const bool is_folder = (found.attributes & win32::attribute_directory) != 0;
  status.kind = is_folder ? FileKind::folder : FileKind::regular;
  status.size = std::uint64_t{found.size_high} << 32 | found.size_low;
  return true;
}

inline bool status_of(const wchar_t* path, FileStatus& status) {
  const File file = win32::open(path, 0, win32::share_all, nullptr, win32::open_existing,
                                win32::backup_semantics, 0);
  if (file == no_file) return false;
  const bool is_known = status_of(file, status);
  close(file);
  return is_known;
}

inline bool is_writable(const wchar_t* path) {
  if ((win32::attributes(path) & win32::attribute_read_only) == 0) return true;
  win32::set_last_error(win32::error_access_denied);
  return false;
}

inline File open_to_read(const wchar_t* path) {
  return win32::open(path, win32::generic_read, win32::share_all, nullptr, win32::open_existing,
                     win32::backup_semantics, 0);
}

inline File create(const wchar_t* path, unsigned) {
  return win32::open(path, win32::generic_write, win32::share_all, nullptr, win32::create_new, 0,
                     0);
}

inline void close(File file) { win32::close(file); }
inline void copy_access(File, const FileStatus&) {}  // A new file has its folder's access list.

inline std::int64_t read_at(File file, std::uint64_t offset, void* bytes, std::uint32_t count) {
  win32::Overlapped place{};
  place.offset = offset;
  win32::Word done = 0;
  if (win32::read(file, bytes, count, &done, &place) != 0) return done;
  return win32::last_error() == win32::error_end_of_file ? 0 : -1;
}

inline std::int64_t write(File file, const void* bytes, std::uint32_t count) {
  win32::Word done = 0;
  if (win32::write(file, bytes, count, &done, nullptr) == 0) return -1;
  return done;
}

inline bool flush(File file) { return win32::flush(file) != 0; }

/// An open file cannot be replaced, and virus scanners open each new one for a moment.
inline bool replace(const wchar_t* from, const wchar_t* to, const wchar_t*) {
  constexpr win32::Word flags = win32::move_replace_existing | win32::move_write_through;
  constexpr win32::Word longest_pause = 512;
  for (win32::Word pause = 1; win32::move(from, to, flags) == 0; pause *= 2) {
    const win32::Word error = win32::last_error();
    const bool may_be_open =
        error == win32::error_access_denied || error == win32::error_sharing_violation;
    if (!may_be_open || pause > longest_pause) return false;
    win32::sleep(pause);
  }
  return true;
}

inline void remove(const wchar_t* path) { win32::remove(path); }

inline void* load_library(const std::string& path, std::string& cause) {
  const std::wstring name = from_utf8(path);
  void* const library = win32::load_library(name.c_str());
  if (library == nullptr) cause = "Windows error " + std::to_string(last_error());
  return library;
}

inline void* find_symbol(void* library, const char* name) {
  return win32::find_symbol(library, name);
}
inline void unload_library(void* library) { win32::free_library(library); }

#else

inline bool start(Thread& thread, void* (*work)(void*), void* argument) {
  return pthread_create(&thread, nullptr, work, argument) == 0;
}
inline void join(const Thread& thread) { pthread_join(thread, nullptr); }

inline int allowed_cores() {
#if defined(__linux__)
  if (cpu_set_t cores; sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
#endif
  const auto online = static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  return online > 1 ? online : 1;
}

inline int process_id() { return getpid(); }
inline void call_in_forked_children(void (*hook)()) { pthread_atfork(nullptr, nullptr, hook); }

inline std::uint64_t installed_memory() {
  return static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) *
         static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
}

inline std::string to_utf8(std::string_view name) { return {name.data(), name.size()}; }
inline std::string from_utf8(std::string_view name) { return {name.data(), name.size()}; }

inline int last_error() { return errno; }
inline bool name_was_taken() { return errno == EEXIST; }

inline FileStatus status_from(const struct stat& found) {
  FileKind kind = FileKind::other;
  if (S_ISREG(found.st_mode)) kind = FileKind::regular;
  if (S_ISDIR(found.st_mode)) kind = FileKind::folder;
  return {kind, static_cast<std::uint64_t>(found.st_size), found.st_mode & 0777U, found.st_uid,
          found.st_gid};
}

inline bool status_of(File file, FileStatus& status) {
  struct stat found {};
  if (::fstat(file, &found) != 0) return false;
  status = status_from(found);
  return true;
}

inline bool status_of(const char* path, FileStatus& status) {
  struct stat found {};
  if (::stat(path, &found) != 0) return false;
  status = status_from(found);
  return true;
}

inline bool is_writable(const char* path) { return ::access(path, W_OK) == 0; }

inline File open_to_read(const char* path) {
  return ::open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

inline File create(const char* path, unsigned permissions) {
  return ::open(path, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, permissions);
}

inline void close(File file) { ::close(file); }

inline void copy_access(File file, const FileStatus& model) {
  // Only root may give a file away, but its owner may still choose among their own groups.
  constexpr auto same_user = static_cast<uid_t>(-1);
  for (const uid_t owner : {model.owner, same_user})
    if (::fchown(file, owner, model.group) == 0) break;
  ::fchmod(file, static_cast<mode_t>(model.permissions));  // Restores what the umask took away.
}

inline std::int64_t read_at(File file, std::uint64_t offset, void* bytes, std::uint32_t count) {
  for (;;) {
    const ssize_t done = ::pread(file, bytes, count, static_cast<off_t>(offset));
    if (done >= 0 || errno != EINTR) return done;
  }
}

inline std::int64_t write(File file, const void* bytes, std::uint32_t count) {
  for (;;) {
    const ssize_t done = ::write(file, bytes, count);
    if (done >= 0 || errno != EINTR) return done;
  }
}

inline bool flush(File file) {
#if defined(F_FULLFSYNC)
  // macOS's fsync leaves the bytes in the drive's cache. Some file systems offer no more than that.
  if (::fcntl(file, F_FULLFSYNC) == 0) return true;
#endif
  return ::fsync(file) == 0;
}

inline bool replace(const char* from, const char* to, const char* folder) {
  if (std::rename(from, to) != 0) return false;
  // Makes the rename survive a power cut, on the file systems that can flush a folder.
  const File parent = ::open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (parent == no_file) return true;
  flush(parent);
  close(parent);
  return true;
}

inline void remove(const char* path) { ::unlink(path); }

inline void* load_library(const std::string& path, std::string& cause) {
  void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) cause = dlerror();
  return library;
}

inline void* find_symbol(void* library, const char* name) { return dlsym(library, name); }
inline void unload_library(void* library) { dlclose(library); }

#endif

}  // namespace graphdsl::detail::os
