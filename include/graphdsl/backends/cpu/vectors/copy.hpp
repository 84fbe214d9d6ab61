#pragma once

#include <graphdsl/backends/cpu/vectors/lanes.hpp>

GRAPHDSL_IEEE_BEGIN
// Copies between strided layouts, as packing needs. A transpose moves squares of one vector a side
// through registers, so that it both reads and writes whole vectors.
namespace graphdsl::cpu::detail {

struct CopyRows {
  template <class Tag, class T>
  GRAPHDSL_INLINE static void run(T* to, Index to_stride, const T* from, Index from_stride,
                                  Index rows, Index columns) {
    using V = Vec<T, Tag>;
    const int rest = static_cast<int>(columns % V::lanes);
    const Index whole = columns - rest;
    for (Index i = 0; i < rows; ++i, to += to_stride, from += from_stride) {
      for (Index j = 0; j < whole; j += V::lanes) {
        V::load(from + j).store(to + j);
        asm("");  // or the compilers call memcpy, which costs more than a short row does
      }
      if (rest != 0) store_some(to + whole, V::load(from + whole, rest), rest);
    }
  }
};

struct Transpose {
  template <int Run, class V>
  GRAPHDSL_INLINE static void exchange_all(V* square) {
    if constexpr (Run < V::lanes) {
      GRAPHDSL_UNROLLED
      for (int pair = 0; pair < V::lanes / 2; ++pair) {
        const int i = pair / Run * 2 * Run + pair % Run;
        exchange<Run>(square[i], square[i + Run]);
      }
      exchange_all<2 * Run>(square);
    }
  }

  /// Needs at least one whole square. The last ones overlap those before them.
  template <class Tag, bool prefetches = true, class T>
  GRAPHDSL_INLINE static void run(T* to, Index to_stride, const T* from, Index from_stride,
                                  Index rows, Index columns) {
    using V = Vec<T, Tag>;
    for (Index top = 0; top < rows; top += V::lanes) {
      const Index i = least(top, rows - V::lanes);
      for (Index left = 0; left < columns; left += V::lanes) {
        const Index j = least(left, columns - V::lanes);
        V square[V::lanes];
        GRAPHDSL_UNROLLED
        for (int r = 0; r < V::lanes; ++r) square[r] = V::load(from + (i + r) * from_stride + j);
        if (prefetches &&
            left * sizeof(T) % 64 == 0) {  // The rows below, which the hardware will not foresee.
          GRAPHDSL_UNROLLED
          for (int r = V::lanes; r < 2 * V::lanes; ++r)
            __builtin_prefetch(from + (i + r) * from_stride + j);
        }
        exchange_all<1>(square);
        GRAPHDSL_UNROLLED
        for (int r = 0; r < V::lanes; ++r) square[r].store(to + (j + r) * to_stride + i);
      }
    }
  }
};

/// to[i][j] = from[i][j], for `rows` x `columns` elements.
template <class T>
void copy_rows(Isa isa, T* to, Index to_stride, const T* from, Index from_stride, Index rows,
               Index columns) {
  dispatch<CopyRows>(isa, to, to_stride, from, from_stride, rows, columns);
}

/// to[j][i] = from[i][j], where `from` has `rows` x `columns` elements.
template <class T>
[[gnu::noinline]] void transpose([[maybe_unused]] Isa isa, T* to, Index to_stride, const T* from,
                                 Index from_stride, Index rows, Index columns) {
  const Index side = least(rows, columns);
#if defined(__x86_64__)
  if (isa != Isa::baseline && side >= Vec<T, Avx2>::lanes)
    return Avx2::run<Transpose>(to, to_stride, from, from_stride, rows, columns);
#endif
  if (side >= Vec<T, Baseline>::lanes)
    return Baseline::run<Transpose>(to, to_stride, from, from_stride, rows, columns);
  for (Index i = 0; i < rows; ++i)
    for (Index j = 0; j < columns; ++j) to[j * to_stride + i] = from[i * from_stride + j];
}

template <class T>
void fill_zeros(T* to, Index count) {
  if (count > 0) __builtin_memset(to, 0, count * sizeof(T));
}

template <class T>
void add_to(T* sums, const T* terms, Index count) {
  using V = Vec<T, Baseline>;
  Index i = 0;
  for (; i + V::lanes <= count; i += V::lanes)
    (V::load(sums + i) + V::load(terms + i)).store(sums + i);
  for (; i < count; ++i) sums[i] += terms[i];
}

}  // namespace graphdsl::cpu::detail
GRAPHDSL_IEEE_END
