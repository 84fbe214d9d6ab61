#pragma once

#include <cstddef>
#include <cstdint>

#include <graphdsl/backends/cpu/counts.hpp>
#include <graphdsl/backends/cpu/isa.hpp>
#include <graphdsl/backends/cpu/threads/thread_pool.hpp>

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu::detail {

/// Takes a cache line from the other cores ahead of a store, which would otherwise wait for them.
GRAPHDSL_INLINE void prefetch_to_write(const void* address) {
#if defined(__x86_64__)
  asm volatile("prefetchw (%0)" : : "r"(address));  // The builtin only reads, without a -march.
#else
  __builtin_prefetch(address, 1);
#endif
}

/// What a dense kernel runs on: an instruction set, threads and each thread's scratch memory.
struct Workers {
  Isa isa = Isa::baseline;
  ThreadPool* pool = nullptr;     ///< null for the calling thread alone
  std::byte* scratch = nullptr;   ///< `threads()` areas, each aligned to 64 bytes
  std::size_t scratch_bytes = 0;  ///< the size of each area

  [[nodiscard]] int threads() const { return pool != nullptr ? pool->size() : 1; }
  [[nodiscard]] std::byte* scratch_of(Index thread) const {
    return scratch + thread * scratch_bytes;
  }
  /// One thread and its scratch, for a kernel that is called from inside a task.
  [[nodiscard]] Workers only(Index thread) const {
    return {isa, nullptr, scratch_of(thread), scratch_bytes};
  }
  /// All of the threads if `multiplications` repay waking them, and otherwise the caller's.
  [[nodiscard]] Workers enough_for(Index multiplications) const {
    return multiplications >= (Index{1} << 20) ? *this : only(0);
  }

  /// Calls `body(task, thread)` for each task in [0, count).
  template <class Body>
  void each(Index count, const Body& body) const {
    const auto call = [&](Index task, int thread) __attribute__((noinline)) { body(task, thread); };
    if (pool != nullptr) return pool->parallel_for(count, call);
    for (Index task = 0; task < count; ++task) call(task, 0);
  }
};

/// Hands out consecutive, aligned parts of a thread's scratch, as offsets.
struct ScratchLayout {
  std::size_t bytes = 0;

  constexpr std::size_t take(Index count, std::size_t size) {
    const std::size_t offset = bytes;
    bytes += whole_pieces(count * static_cast<Index>(size), 64);
    return offset;
  }
};

template <class T>
T* scratch_at(std::byte* scratch, std::size_t offset) {
  return reinterpret_cast<T*>(scratch + offset);
}

}  // namespace graphdsl::cpu::detail
GRAPHDSL_IEEE_END
