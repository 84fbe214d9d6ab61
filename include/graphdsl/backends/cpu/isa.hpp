#pragma once

#include <cstdint>
#include <graphdsl/core/cold.hpp>
#include <graphdsl/core/ieee.hpp>

#if defined(__x86_64__)
#define GRAPHDSL_AVX2 [[gnu::target("avx2,fma")]]
#if defined(__clang__)
#define GRAPHDSL_AVX512 \
  [[gnu::target("avx2,fma,avx512f,avx512vl,avx512dq,avx512bw"), clang::min_vector_width(512)]]
#else
#define GRAPHDSL_AVX512 [[gnu::target("avx2,fma,avx512f,avx512vl,avx512dq,avx512bw")]]
#endif
#endif

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu {

/// The vector instructions that kernels may use. The baseline is SSE2 on x86-64 and NEON on Arm.
enum class Isa : std::uint8_t { baseline, avx2, avx512 };

/// The widest instruction set that this processor has. It has all narrower ones too.
inline Isa best_isa() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::baseline;
  const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                    __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  return wide ? Isa::avx512 : Isa::avx2;
#else
  return Isa::baseline;
#endif
}

namespace detail {

/// Whether the baseline has vector instructions. Compilers emulate vectors where it has none.
#if defined(__SSE2__) || defined(__aarch64__) || defined(__wasm_simd128__)
inline constexpr bool has_vectors = true;
#else
inline constexpr bool has_vectors = false;
#endif

// A tag's `run<Kernel>(args...)` is `Kernel::run<Tag>(args...)`, which must be GRAPHDSL_INLINE,
// compiled for the tag's instructions. So no -march flag is needed.

struct Baseline {
  using Narrower = Baseline;
  static constexpr Isa isa = Isa::baseline;
  static constexpr int bytes = 16;
#if defined(__aarch64__)
  static constexpr int registers = 32;
#else
  static constexpr int registers = 16;
#endif
  template <class Kernel, class... Args>
  [[gnu::noinline, gnu::flatten]] static void run(Args... args) {
    Kernel::template run<Baseline>(args...);
  }
};

#if defined(__x86_64__)
/// Short vectors within code for wider ones, where SSE's instructions would stall.
struct Avx128 {
  using Narrower = Avx128;
  static constexpr Isa isa = Isa::avx2;
  static constexpr int bytes = 16;
};

struct Avx2 {
  using Narrower = Avx128;
  static constexpr Isa isa = Isa::avx2;
  static constexpr int bytes = 32;
  static constexpr int registers = 16;
  template <class Kernel, class... Args>
  GRAPHDSL_AVX2 [[gnu::noinline, gnu::flatten]] static void run(Args... args) {
    Kernel::template run<Avx2>(args...);
  }
};

struct Avx512 {
  using Narrower = Avx2;
  static constexpr Isa isa = Isa::avx512;
  static constexpr int bytes = 64;
  static constexpr int registers = 32;
  template <class Kernel, class... Args>
  GRAPHDSL_AVX512 [[gnu::noinline, gnu::flatten]] static void run(Args... args) {
    Kernel::template run<Avx512>(args...);
  }
};
#endif

/// `choose(tag)` for the tag of `isa`. The call itself gets no wider instructions.
template <class Choose>
constexpr decltype(auto) with_isa([[maybe_unused]] Isa isa, const Choose& choose) {
#if defined(__x86_64__)
  if (isa == Isa::avx512) return choose(Avx512{});
  if (isa == Isa::avx2) return choose(Avx2{});
#endif
  return choose(Baseline{});
}

/// `Kernel::run`, compiled for `isa`, as a function of `Args...`.
template <class Kernel, class... Args>
constexpr auto kernel_for([[maybe_unused]] Isa isa) -> void (*)(Args...) {
#if defined(__x86_64__)
  if (isa == Isa::avx512) return &Avx512::run<Kernel, Args...>;
  if (isa == Isa::avx2) return &Avx2::run<Kernel, Args...>;
#endif
  return &Baseline::run<Kernel, Args...>;
}

/// The same with fewer copies to compile: none for less than the compiler's flags take for
/// granted, none for AVX-512 unless the kernel `is_wide`, and only one in a build for debugging.
template <class Kernel, bool is_wide, class... Args>
constexpr auto least_kernel_for([[maybe_unused]] Isa isa) -> void (*)(Args...) {
#if !defined(__OPTIMIZE__)
  return &Baseline::run<Kernel, Args...>;
#elif defined(__x86_64__) && defined(__AVX512VL__) && defined(__AVX512DQ__) && defined(__AVX512BW__)
  return &Avx512::run<Kernel, Args...>;
#elif defined(__x86_64__)
  if constexpr (is_wide)
    if (isa == Isa::avx512) return &Avx512::run<Kernel, Args...>;
#if !defined(__AVX2__) || !defined(__FMA__)
  if (isa == Isa::baseline) return &Baseline::run<Kernel, Args...>;
#endif
  return &Avx2::run<Kernel, Args...>;
#else
  return &Baseline::run<Kernel, Args...>;
#endif
}

/// Runs `Kernel::run` with the instructions of `isa`. Arguments go by value.
template <class Kernel, class... Args>
void dispatch(Isa isa, Args... args) {
  kernel_for<Kernel, Args...>(isa)(args...);
}

}  // namespace detail
}  // namespace graphdsl::cpu
GRAPHDSL_IEEE_END
