#pragma once

#include <graphdsl/backends/cpu/names.hpp>

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include <graphdsl/backends/cpu/isa.hpp>

// Vectors on the compilers' own extensions. Every function that touches one must be
// GRAPHDSL_INLINE, and take it by reference: by value its ABI depends on the instruction set.

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu::detail {

template <class T, int Bytes>
struct RawOf {
  using type [[gnu::vector_size(Bytes)]] = T;
  using unaligned [[gnu::vector_size(Bytes), gnu::aligned(1), gnu::may_alias]] = T;
};
template <class T, int Bytes>
using Raw = typename RawOf<T, Bytes>::type;

/// The few operations that must be compiled where the instruction set is known: some are its
/// builtins, and GCC would take the others lane by lane.
template <class Tag>
struct Native;

// -ffast-math has no hold on integers, so floats take their type where Clang would apply it.
#if defined(__clang__) && __FINITE_MATH_ONLY__
#define GRAPHDSL_CHOOSE(condition, a, b) \
  (R)((condition) ? (decltype(condition))(a) : (decltype(condition))(b))
#else
#define GRAPHDSL_CHOOSE(condition, a, b) ((condition) ? (a) : (b))
#endif

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are attributes, types and strings
#define GRAPHDSL_LANE_OPERATIONS(TARGET)                                  \
  template <class R, class T>                                             \
  TARGET static void splat(R& out, const T& x) {                          \
    out = x - R{};                                                        \
  }                                                                       \
  template <class M, class R>                                             \
  TARGET static void less(M& out, const R& a, const R& b) {               \
    out = (M)(a < b);                                                     \
  }                                                                       \
  template <class M, class R>                                             \
  TARGET static void less_equal(M& out, const R& a, const R& b) {         \
    out = (M)(a <= b);                                                    \
  }                                                                       \
  template <class M, class R>                                             \
  TARGET static void equal(M& out, const R& a, const R& b) {              \
    out = (M)(a == b);                                                    \
  }                                                                       \
  template <class M, class R>                                             \
  TARGET static void select(R& out, const M& m, const R& a, const R& b) { \
    out = GRAPHDSL_CHOOSE(m != 0, a, b);                                  \
  }                                                                       \
  template <class R>                                                      \
  TARGET static void greater_of(R& out, const R& a, const R& b) {         \
    out = GRAPHDSL_CHOOSE(a > b, a, b);                                   \
  }                                                                       \
  template <class R>                                                      \
  TARGET static void lesser_of(R& out, const R& a, const R& b) {          \
    out = GRAPHDSL_CHOOSE(a < b, a, b);                                   \
  }

// A builtin root may become an estimate.
#define GRAPHDSL_SQRT(TARGET, R, instruction, registers)   \
  TARGET static void sqrt(R& out, const R& x) {            \
    Raw<int, sizeof(R)> root;                              \
    asm(instruction : "=" registers(root) : registers(x)); \
    out = (R)root;                                         \
  }
// NOLINTEND(bugprone-macro-parentheses)

template <>
struct Native<Baseline> {
  using F = Raw<float, 16>;
  using D = Raw<double, 16>;
  GRAPHDSL_LANE_OPERATIONS(GRAPHDSL_INLINE)
#if defined(__x86_64__) && defined(__AVX__)
  GRAPHDSL_SQRT(GRAPHDSL_INLINE, F, "vsqrtps %1, %0", "x")
  GRAPHDSL_SQRT(GRAPHDSL_INLINE, D, "vsqrtpd %1, %0", "x")
#elif defined(__x86_64__)
  GRAPHDSL_SQRT(GRAPHDSL_INLINE, F, "sqrtps %1, %0", "x")
  GRAPHDSL_SQRT(GRAPHDSL_INLINE, D, "sqrtpd %1, %0", "x")
#elif defined(__aarch64__)
  GRAPHDSL_SQRT(GRAPHDSL_INLINE, F, "fsqrt %0.4s, %1.4s", "w")
  GRAPHDSL_SQRT(GRAPHDSL_INLINE, D, "fsqrt %0.2d, %1.2d", "w")
#else
  static void sqrt(F& out, const F& x) {
    for (int i = 0; i < 4; ++i) out[i] = __builtin_sqrtf(x[i]);
  }
  static void sqrt(D& out, const D& x) { out = D{__builtin_sqrt(x[0]), __builtin_sqrt(x[1])}; }
#endif
  [[gnu::noinline]] static void load_words(F& out, const void* from, int count) {
    out = F{};
    __builtin_memcpy(&out, from, count * sizeof(float));
  }
  [[gnu::noinline]] static void store_words(void* to, const F& x, int count) {
    __builtin_memcpy(to, &x, count * sizeof(float));
  }
};

#if defined(__x86_64__)
template <>
struct Native<Avx128> {
  using F = Raw<float, 16>;
  using D = Raw<double, 16>;
  using I = Raw<int, 16>;
  GRAPHDSL_LANE_OPERATIONS(GRAPHDSL_AVX2)
  GRAPHDSL_SQRT(GRAPHDSL_AVX2, F, "vsqrtps %1, %0", "x")
  GRAPHDSL_SQRT(GRAPHDSL_AVX2, D, "vsqrtpd %1, %0", "x")

  GRAPHDSL_AVX2 static void load_words(F& out, const void* from, int count) {
    out = (F)__builtin_ia32_maskloadd(static_cast<const I*>(from), I{0, 1, 2, 3} < count);
  }
  GRAPHDSL_AVX2 static void store_words(void* to, const F& x, int count) {
    __builtin_ia32_maskstoreps(static_cast<F*>(to), I{0, 1, 2, 3} < count, x);
  }
};

template <>
struct Native<Avx2> {
  using F = Raw<float, 32>;
  using D = Raw<double, 32>;
  using I = Raw<int, 32>;
  GRAPHDSL_LANE_OPERATIONS(GRAPHDSL_AVX2)
  GRAPHDSL_SQRT(GRAPHDSL_AVX2, F, "vsqrtps %1, %0", "x")
  GRAPHDSL_SQRT(GRAPHDSL_AVX2, D, "vsqrtpd %1, %0", "x")

  GRAPHDSL_AVX2 static void load_words(F& out, const void* from, int count) {
    out = (F)__builtin_ia32_maskloadd256(static_cast<const I*>(from),
                                         I{0, 1, 2, 3, 4, 5, 6, 7} < count);
  }
  GRAPHDSL_AVX2 static void store_words(void* to, const F& x, int count) {
    __builtin_ia32_maskstoreps256(static_cast<F*>(to), I{0, 1, 2, 3, 4, 5, 6, 7} < count, x);
  }
};

template <>
struct Native<Avx512> {
  using F = Raw<float, 64>;
  using D = Raw<double, 64>;
  using I = Raw<int, 64>;
  GRAPHDSL_LANE_OPERATIONS(GRAPHDSL_AVX512)
  GRAPHDSL_SQRT(GRAPHDSL_AVX512, F, "vsqrtps %1, %0", "v")
  GRAPHDSL_SQRT(GRAPHDSL_AVX512, D, "vsqrtpd %1, %0", "v")

  GRAPHDSL_AVX512 static void load_words(F& out, const void* from, int count) {
    out =
        (F)__builtin_ia32_loaddqusi512_mask(static_cast<const int*>(from), I{}, (1U << count) - 1);
  }
  GRAPHDSL_AVX512 static void store_words(void* to, const F& x, int count) {
    __builtin_ia32_storeups512_mask(static_cast<float*>(to), x, (1U << count) - 1);
  }
};
#endif
#undef GRAPHDSL_LANE_OPERATIONS
#undef GRAPHDSL_SQRT
#undef GRAPHDSL_CHOOSE

template <class T>
inline constexpr T positive_infinity = std::numeric_limits<T>::infinity();
template <class T>
inline constexpr T negative_infinity = -positive_infinity<T>;
template <class T>
inline constexpr T not_a_number = std::numeric_limits<T>::quiet_NaN();

/// One register of `Tag`, in lanes of a 32-bit or 64-bit `T`.
template <class T, class Tag>
struct Vec {
  using Lane = T;
  using Int = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
  /// All ones in a lane where a comparison holds, and zero elsewhere.
  using Mask = Vec<Int, Tag>;
  using Bits = Vec<std::make_unsigned_t<Int>, Tag>;
  using Register = Raw<T, Tag::bytes>;
  static constexpr int lanes = Tag::bytes / sizeof(T);

  Register raw;

  GRAPHDSL_INLINE static Vec splat(const T& x) {
    Vec out;
    Native<Tag>::splat(out.raw, x);
    return out;
  }
  /// 0, 1, 2...
  GRAPHDSL_INLINE static Vec iota() {
    static constexpr T counting[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load(counting);
  }
  GRAPHDSL_INLINE static Vec load(const T* from) {
    return {*reinterpret_cast<const typename RawOf<T, Tag::bytes>::unaligned*>(from)};
  }
  /// Reads only the first `count` lanes, which is in [0, lanes]. The others are zero.
  GRAPHDSL_INLINE static Vec load(const T* from, int count) {
    typename Native<Tag>::F words;
    Native<Tag>::load_words(words, from, count * int{sizeof(T) / 4});
    return {(Register)words};
  }
  GRAPHDSL_INLINE void store(T* to) const {
    *reinterpret_cast<typename RawOf<T, Tag::bytes>::unaligned*>(to) = raw;
  }
  GRAPHDSL_INLINE void store(T* to, int count) const {
    Native<Tag>::store_words(to, (typename Native<Tag>::F)raw, count * int{sizeof(T) / 4});
  }
  /// The mask of the first `count` lanes.
  GRAPHDSL_INLINE static Mask first(int count) { return Mask::iota() < Mask::splat(count); }

  /// The same bits as another vector type.
  template <class Other>
  GRAPHDSL_INLINE Other as() const {
    return {(typename Other::Register)raw};
  }
  /// The same values as another vector type with as many lanes.
  template <class Other>
  GRAPHDSL_INLINE Other to() const {
    return {__builtin_convertvector(raw, typename Other::Register)};
  }

  // Integers wrap, and their division never traps.
  using Wrapping =
      Raw<std::conditional_t<std::is_integral_v<T>, std::make_unsigned_t<Int>, T>, Tag::bytes>;
  GRAPHDSL_INLINE Vec operator-() const {
    constexpr T negative_zero = -T{0};
    return splat(negative_zero) - *this;
  }
  GRAPHDSL_INLINE Vec operator~() const { return {~raw}; }
  GRAPHDSL_INLINE Vec operator+(const Vec& b) const {
    return {(Register)((Wrapping)raw + (Wrapping)b.raw)};
  }
  GRAPHDSL_INLINE Vec operator-(const Vec& b) const {
    return {(Register)((Wrapping)raw - (Wrapping)b.raw)};
  }
  GRAPHDSL_INLINE Vec operator*(const Vec& b) const {
    return {(Register)((Wrapping)raw * (Wrapping)b.raw)};
  }
  GRAPHDSL_INLINE Vec operator/(const Vec& b) const {
    if constexpr (std::is_floating_point_v<T>) {
      return {raw / b.raw};
    } else {
      Vec quotient{};
      for (int i = 0; i < lanes; ++i)
        quotient.raw[i] = ops::evaluate<ops::rules::Div, T, T>(raw[i], b.raw[i]);
      return quotient;
    }
  }
  GRAPHDSL_INLINE Vec operator&(const Vec& b) const { return {raw & b.raw}; }
  GRAPHDSL_INLINE Vec operator|(const Vec& b) const { return {raw | b.raw}; }
  GRAPHDSL_INLINE Vec operator^(const Vec& b) const { return {raw ^ b.raw}; }
  GRAPHDSL_INLINE Vec operator<<(int by) const { return {raw << by}; }
  GRAPHDSL_INLINE Vec operator>>(int by) const { return {raw >> by}; }
  GRAPHDSL_INLINE void operator+=(const Vec& b) { raw += b.raw; }

  GRAPHDSL_INLINE Mask operator<(const Vec& b) const {
    Mask out;
    Native<Tag>::less(out.raw, raw, b.raw);
    return out;
  }
  GRAPHDSL_INLINE Mask operator<=(const Vec& b) const {
    Mask out;
    Native<Tag>::less_equal(out.raw, raw, b.raw);
    return out;
  }
  GRAPHDSL_INLINE Mask equals(const Vec& b) const {
    Mask out;
    Native<Tag>::equal(out.raw, raw, b.raw);
    return out;
  }
};

/// a * b + c, in one instruction where there is one.
template <class T, class Tag>
GRAPHDSL_INLINE Vec<T, Tag> fma(const Vec<T, Tag>& a, const Vec<T, Tag>& b, const Vec<T, Tag>& c) {
  return {a.raw * b.raw + c.raw};
}

template <class T, class Tag>
GRAPHDSL_INLINE Vec<T, Tag> select(const typename Vec<T, Tag>::Mask& mask, const Vec<T, Tag>& a,
                                   const Vec<T, Tag>& b) {
  Vec<T, Tag> out;
  Native<Tag>::select(out.raw, mask.raw, a.raw, b.raw);
  return out;
}

/// a > b ? a : b, so a NaN passes through from `b` alone.
template <class T, class Tag>
GRAPHDSL_INLINE Vec<T, Tag> greater_of(const Vec<T, Tag>& a, const Vec<T, Tag>& b) {
  Vec<T, Tag> out;
  Native<Tag>::greater_of(out.raw, a.raw, b.raw);
  return out;
}

/// a < b ? a : b, so a NaN passes through from `b` alone.
template <class T, class Tag>
GRAPHDSL_INLINE Vec<T, Tag> lesser_of(const Vec<T, Tag>& a, const Vec<T, Tag>& b) {
  Vec<T, Tag> out;
  Native<Tag>::lesser_of(out.raw, a.raw, b.raw);
  return out;
}

template <class T, class Tag>
GRAPHDSL_INLINE Vec<T, Tag> sqrt(const Vec<T, Tag>& x) {
  Vec<T, Tag> out;
  Native<Tag>::sqrt(out.raw, x.raw);
  return out;
}

using ops::Scalar;

template <class T>
GRAPHDSL_INLINE Scalar<T> fma(const Scalar<T>& a, const Scalar<T>& b, const Scalar<T>& c) {
  if constexpr (std::is_integral_v<T>) return a * b + c;
  return {a.value * b.value + c.value};
}

template <class T>
GRAPHDSL_INLINE Scalar<T> sqrt(const Scalar<T>& x) {
  if constexpr (has_vectors) return {sqrt(Vec<T, Baseline>::splat(x.value)).raw[0]};
  return {std::sqrt(x.value)};
}

template <class T, int Bytes>
GRAPHDSL_INLINE T sum_halves(const Raw<T, Bytes>& x) {
  if constexpr (Bytes == 2 * sizeof(T)) {
    return x[0] + x[1];
  } else {
    Raw<T, Bytes / 2> halves[2];
    __builtin_memcpy(&halves, &x, Bytes);
    return sum_halves<T, Bytes / 2>(halves[0] + halves[1]);
  }
}

template <class T, class Tag>
GRAPHDSL_INLINE T sum_lanes(const Vec<T, Tag>& x) {
  return sum_halves<T, Tag::bytes>(x.raw);
}

template <class T>
GRAPHDSL_INLINE T sum_lanes(const Scalar<T>& x) {
  return x.value;
}

/// The greatest lane. It may or may not pass over a NaN.
template <class T, class Tag>
GRAPHDSL_INLINE T max_lanes(const Vec<T, Tag>& x) {
  Vec<T, Baseline> parts[Tag::bytes / 16];
  __builtin_memcpy(&parts, &x, Tag::bytes);
  if constexpr (Tag::bytes == 64) {
    parts[0] = greater_of(parts[0], parts[2]);
    parts[1] = greater_of(parts[1], parts[3]);
  }
  if constexpr (Tag::bytes >= 32) parts[0] = greater_of(parts[0], parts[1]);
  T best = parts[0].raw[0];
  for (int i = 1; i < parts[0].lanes; ++i) best = parts[0].raw[i] > best ? parts[0].raw[i] : best;
  return best;
}

}  // namespace graphdsl::cpu::detail
GRAPHDSL_IEEE_END
