#pragma once

#include <graphdsl/core/throw.hpp>
#include <graphdsl/runtime/system.hpp>

namespace graphdsl::detail {

/// The lock of the sessions that share variables. A std::mutex that another thread held during a
/// fork stays locked in the child, which could then not even destroy the session.
class Turn {
 public:
  [[gnu::noinline]] void lock() {
    const int process = generation_.now();
    int previous = holder_.exchange(process);
    while (previous == process) {
      holder_.wait(process);
      previous = holder_.exchange(process);
    }
    if (previous != nobody) was_cut_short_ = true;
  }

  [[gnu::noinline]] void unlock() {
    holder_.store(nobody);
    holder_.notify_one();
  }

  /// For the holder, before it relies on the variables.
  void require_whole() const {
    if (was_cut_short_) {
      throw_error<Error>(
          {"this process was forked while another thread was using the session, so its variables "
           "may be half updated; fork between calls, or make a new session"});
    }
  }

 private:
  static constexpr int nobody = 0;

  os::Generation generation_;
  os::Waitable<int> holder_{nobody};  ///< The generation of the process whose thread has the lock.
  bool was_cut_short_ = false;
};

}  // namespace graphdsl::detail
