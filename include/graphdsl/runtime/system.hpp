#pragma once

#include <graphdsl/runtime/os.hpp>

// How an object finds that it has been copied into a forked process.
namespace graphdsl::detail::os {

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
