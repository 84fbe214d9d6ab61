#pragma once

#include <graphdsl/backends/cpu/threads/workers.hpp>
#include <graphdsl/backends/cpu/vectors/lanes.hpp>

// The register tiles under every matrix product, convolution and attention.

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu::detail {

inline constexpr int tile_rows = 6;

/// A tile's width in vectors. Its sums take three quarters of the registers.
template <class Tag>
inline constexpr int tile_vectors = Tag::registers / 8;

/// A tile's width in elements, which is also that of a packed panel.
template <class T>
constexpr Index tile_columns(Isa isa) {
  return with_isa(isa, []<class Tag>(Tag) { return tile_vectors<Tag> * Vec<T, Tag>::lanes; });
}

/// Cuts a matrix of `depth` rows into panels, whose rows are `stride` apart.
struct PackPanels {
  template <class Tag, class T>
  GRAPHDSL_INLINE static void run(T* panels, Index stride, const T* b, Index b_stride, Index depth,
                                  Index columns) {
    using V = Vec<T, Tag>;
    constexpr Index width = tile_vectors<Tag> * V::lanes;
    constexpr Index ahead = 2;  // The hardware does not prefetch across pages.
    for (Index k = 0; k < depth; ++k, b += b_stride, panels += stride) {
      T* to = panels;
      Index j = 0;
      for (; j + width <= columns; j += width, to += width * depth) {
        GRAPHDSL_UNROLLED
        for (Index v = 0; v < width; v += V::lanes) {
          if (v * sizeof(T) % 64 == 0) __builtin_prefetch(b + ahead * b_stride + j + v);
          V::load(b + j + v).store(to + v);
        }
      }
      for (; j < columns; j += V::lanes, to += V::lanes)
        V::load(b + j, static_cast<int>(least(V::lanes, columns - j))).store(to);
    }
  }
};

/// A few rows of c = a b. Element (r, k) of the left side is `a[r][steps[k]]`, which covers plain
/// and transposed matrices and the patches of an image alike. Spare rows repeat the last one.
template <class T>
struct Strip {
  const T* a[tile_rows];
  T* c[tile_rows];
  const T* addend[tile_rows];  ///< read if `adds`
  const Index* steps;
  Index depth;
  Index columns;
  const T* b;
  Index b_stride;      ///< from one k to the next
  Index panel_stride;  ///< from one tile's columns to the next's
  const T* bias;       ///< may be null
  bool adds;
  bool relu;
};

template <int Rows>
struct MultiplyStrip {
  /// The tile of `Vectors` vectors at `column`. One of a single vector has only `count` lanes.
  template <class Tag, int Vectors, class T>
  GRAPHDSL_INLINE static void tile(const Strip<T>& s, const T* b, Index column, int count) {
    using V = Vec<T, Tag>;
    if constexpr (Vectors > 1) count = V::lanes;
    V sums[Rows * Vectors];
    V right[Vectors];
    GRAPHDSL_UNROLLED
    for (int v = 0; v < Vectors; ++v) {
      right[v] = s.bias ? load<Tag, Vectors>(s.bias + column + v * V::lanes, count) : V{};
    }
    _Pragma("GCC unroll 24") for (int i = 0; i < Rows * Vectors; ++i) sums[i] = right[i % Vectors];

    if constexpr (Vectors > 1) {
      GRAPHDSL_UNROLLED
      for (int r = 0; r < Rows; ++r) prefetch_to_write(s.c[r] + column);
    }
    const Index* const end = s.steps + s.depth;
    for (const Index* step = s.steps; step != end; ++step, b += s.b_stride) {
      GRAPHDSL_UNROLLED
      for (int v = 0; v < Vectors; ++v) right[v] = load<Tag, Vectors>(b + v * V::lanes, count);
      GRAPHDSL_UNROLLED
      for (int r = 0; r < Rows; ++r) {
        const V left = V::splat(s.a[r][*step]);
        GRAPHDSL_UNROLLED
        for (int v = 0; v < Vectors; ++v) sums[r * Vectors + v].raw += left.raw * right[v].raw;
      }
    }

    if (s.adds) {
      _Pragma("GCC unroll 24") for (int i = 0; i < Rows * Vectors; ++i) {
        sums[i] +=
            load<Tag, Vectors>(s.addend[i / Vectors] + column + i % Vectors * V::lanes, count);
      }
    }
    if (s.relu) {
      _Pragma("GCC unroll 24") for (int i = 0; i < Rows * Vectors; ++i) {
        sums[i] = greater_of(V{}, sums[i]);
      }
    }
    if constexpr (Vectors == 1) {
      // A partial store is long, so the rows share one.
      V rows[Rows];
      GRAPHDSL_UNROLLED
      for (int r = 0; r < Rows; ++r) rows[r] = sums[r];
      _Pragma("GCC unroll 1") for (int r = 0; r < Rows; ++r)
          store_some(s.c[r] + column, rows[r], count);
    } else {
      GRAPHDSL_UNROLLED
      for (int r = 0; r < Rows; ++r) {
        T* const c = s.c[r] + column;
        GRAPHDSL_UNROLLED
        for (int v = 0; v < Vectors; ++v) sums[r * Vectors + v].store(c + v * V::lanes);
      }
    }
  }

  template <class Tag, int Vectors, class T>
  GRAPHDSL_INLINE static Vec<T, Tag> load(const T* from, int count) {
    if constexpr (Vectors == 1 && Tag::isa == Isa::baseline) return load_some<Tag>(from, count);
    if constexpr (Vectors == 1) return Vec<T, Tag>::load(from, count);
    return Vec<T, Tag>::load(from);
  }

  template <class Tag, class T>
  GRAPHDSL_INLINE static void run(const Strip<T>* strip) {
    constexpr int lanes = Vec<T, Tag>::lanes;
    constexpr int width = tile_vectors<Tag> * lanes;
    const Strip<T>& s = *strip;
    const T* b = s.b;
    Index j = 0;
    if constexpr (Rows == 1) {
      // One row needs more sums than a panel has to keep the multipliers busy.
      for (; s.panel_stride == width && j + 8 * lanes <= s.columns; j += 8 * lanes, b += 8 * lanes)
        tile<Tag, 8>(s, b, j, lanes);
    }
    for (; j + width <= s.columns; j += width, b += s.panel_stride) {
      tile<Tag, tile_vectors<Tag>>(s, b, j, lanes);
    }
    if constexpr (tile_vectors<Tag> > 2 && Rows > 1) {
      if (j + 2 * lanes <= s.columns) {
        tile<Tag, 2>(s, b, j, lanes);
        j += 2 * lanes;
        b += 2 * lanes;
      }
    }
    for (; j < s.columns; j += lanes, b += lanes) {
      tile<Tag, 1>(s, b, j, static_cast<int>(least(lanes, s.columns - j)));
    }
  }
};

/// c = a transpose(b) by dot products, for when too few rows share `b` to repay packing it.
template <class T>
struct Dots {
  const T* a;
  const T* b;
  T* c;
  Index a_stride, b_stride, c_stride;
  Index rows, columns, depth;
  const T* bias;    ///< may be null
  const T* addend;  ///< may be null
  bool relu;
};

struct MultiplyDots {
  /// The sum of the lanes of `sums[i]` in lane i.
  template <int Group, class V>
  GRAPHDSL_INLINE static V totals(const V* sums) {
    V total = fold<1>(sums[0], sums[1]);
    if constexpr (Group == 4) total = fold<2>(total, fold<1>(sums[2], sums[3]));
    if constexpr (V::lanes > 4) total = fold<4>(total, total);
    if constexpr (V::lanes > 8) total = fold<8>(total, total);
    return total;
  }

  template <class Tag, class T>
  GRAPHDSL_INLINE static void run(const Dots<T>* dots) {
    using V = Vec<T, Tag>;
    constexpr int group = V::lanes < 4 ? V::lanes : 4;
    const Dots<T> d = *dots;
    const int rest = static_cast<int>(d.depth % V::lanes);
    const Index whole = d.depth - rest;
    // Hardware prefetches neighbouring rows poorly when they are read side by side.
    const bool distant = d.columns * d.depth >= 1 << 17;
    for (Index j = 0; j < d.columns; j += group) {
      const int count = static_cast<int>(least(group, d.columns - j));
      const T* b[group];
      GRAPHDSL_UNROLLED
      for (int g = 0; g < group; ++g) b[g] = d.b + (j + (g < count ? g : 0)) * d.b_stride;
      for (Index i = 0; i < d.rows; ++i) {
        const T* a = d.a + i * d.a_stride;
        V sums[group] = {};
        for (Index k = 0; k < whole; k += V::lanes) {
          const V left = V::load(a + k);
          GRAPHDSL_UNROLLED
          for (int g = 0; g < group; ++g) sums[g] = fma(left, V::load(b[g] + k), sums[g]);
          if (!distant) continue;
          GRAPHDSL_UNROLLED
          for (int g = 0; g < group; ++g) __builtin_prefetch(b[g] + group * d.b_stride + k, 0, 2);
        }
        if (rest != 0) {
          const V left = V::load(a + whole, rest);
          GRAPHDSL_UNROLLED
          for (int g = 0; g < group; ++g) sums[g] = fma(left, V::load(b[g] + whole, rest), sums[g]);
        }
        V total = totals<group>(sums);
        const Index at = i * d.c_stride + j;
        if (d.bias) total += load_some<Tag>(d.bias + j, count);
        if (d.addend) total += load_some<Tag>(d.addend + at, count);
        if (d.relu) total = greater_of(V{}, total);
        if (count == group) {
          __builtin_memcpy(d.c + at, &total, group * sizeof(T));
        } else {
          total.store(d.c + at, count);
        }
      }
    }
  }
};

}  // namespace graphdsl::cpu::detail
GRAPHDSL_IEEE_END
