#pragma once

#include <atomic>
#include <graphdsl/runtime/os.hpp>

// What threads wait on, and how an object finds that it has been copied into a forked process.
namespace graphdsl::detail::os {

/// An atomic that threads may wait on. MinGW 12's own `wait` can miss a notification and hang.
#if defined(_WIN32)
template <class T>
class Waitable : public std::atomic<T> {
 public:
  using std::atomic<T>::atomic;

  void wait(T old) {
    sleepers_.sleep_while([&] { return this->load() == old; });
  }
  void notify_one() { sleepers_.wake(); }
  void notify_all() { sleepers_.wake(); }

 private:
  Sleepers sleepers_;
};
#else
template <class T>
using Waitable = std::atomic<T>;
#endif

/// Tells a process from its ancestors, whose memory it has but not their threads. A process id
/// would cost a system call, and may be that of an ancestor who has ended.
class Generation {
 public:
  /// Never zero, and greater in a child than in its parent.
  int now() const { return *counter_; }

 private:
  GRAPHDSL_COLD static const int* counter() {
    static int generation = 1;
    [[maybe_unused]] static const bool is_hooked = [] {
      call_in_forked_children([] { ++generation; });
      return true;
    }();
    return &generation;
  }

  const int* counter_ = counter();  // Each shared library may have a counter of its own.
};

/// Remembers the process that made it.
class Origin {
 public:
  /// Whether this is a copy in a forked process.
  bool is_inherited() const { return generation_.now() != made_in_; }

 private:
  Generation generation_;
  int made_in_ = generation_.now();
};

}  // namespace graphdsl::detail::os
