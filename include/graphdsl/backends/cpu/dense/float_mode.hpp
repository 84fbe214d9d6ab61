#pragma once

#include <cstdint>

namespace graphdsl::cpu::detail {

/// A thread's floating-point control word: its rounding and its treatment of denormals.
class FloatMode {
 public:
  static FloatMode current() {
    FloatMode mode;
#if defined(__x86_64__)
    mode.bits_ = __builtin_ia32_stmxcsr();
#elif defined(__aarch64__)
    asm volatile("mrs %0, fpcr" : "=r"(mode.bits_));
#endif
    return mode;
  }

  void apply() const {
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr(static_cast<unsigned>(bits_));
#elif defined(__aarch64__)
    asm volatile("msr fpcr, %0" : : "r"(bits_));
#endif
  }

  /// The same mode, but reading and writing denormals as zero.
  [[nodiscard]] FloatMode flushing_denormals() const {
    FloatMode mode = *this;
#if defined(__x86_64__)
    mode.bits_ |= 0x8040U;  // FTZ and DAZ
#elif defined(__aarch64__)
    mode.bits_ |= 1U << 24U;  // FZ
#endif
    return mode;
  }

 private:
  std::uint64_t bits_ = 0;
};

/// Flushes denormals on this thread for as long as it lives, then restores the mode it found.
class FlushDenormals {
 public:
  FlushDenormals() { found_.flushing_denormals().apply(); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals() { found_.apply(); }

 private:
  FloatMode found_ = FloatMode::current();
};

}  // namespace graphdsl::cpu::detail
