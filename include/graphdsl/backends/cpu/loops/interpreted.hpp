#pragma once

#include <graphdsl/backends/cpu/loops/lane_ops.hpp>
#include <graphdsl/backends/cpu/loops/tile.hpp>

namespace graphdsl::cpu::detail {

/// Runs any recipe, one operation at a time over registers that are blocks in the level 1 cache.
template <class T>
struct InterpretedLoop {
  static constexpr int block_bytes = 512;

  template <class Tag>
  GRAPHDSL_INLINE static void run(const Tile* tile) {
    using V = Vec<T, Tag>;
    constexpr int block = block_bytes / Tag::bytes;
    const Recipe recipe = tile->recipe;
    const int inputs = recipe.inputs();
    const int first_step = inputs + recipe.constants();
    const int step_count = recipe.operations();
    const Index per_row = pieces(tile->columns, V::lanes);
    Index left = tile->rows * per_row;
    alignas(64) V r[planning::max_registers][block];
    planning::Operation steps[planning::max_registers];
    for (int i = 0; i < step_count; ++i) steps[i] = recipe.operation(i);
    for (int i = inputs; i < first_step; ++i)
      for (int v = 0; v < least(block, left); ++v)
        r[i][v] = V::splat(immediate<T>(recipe.constant(i - inputs)));

    // A block takes its vectors from as many rows as it needs, so that short rows fill it too.
    for (Position at{0, 0}; left > 0; left -= block) {
      const int count = static_cast<int>(least(block, left));
      Run runs[block];
      int run_count = 0;
      for (int v = 0; v < count; ++run_count) {
        const Index size = least(tile->columns - at.column, Index{count - v} * V::lanes);
        runs[run_count] = {at, v, static_cast<int>(size / V::lanes),
                           static_cast<int>(size % V::lanes)};
        v += static_cast<int>(pieces(size, V::lanes));
        if ((at.column += size) == tile->columns) at = {at.row + 1, 0};
      }
      for (int k = 0; k < run_count; ++k)
        for (int i = 0; i < inputs; ++i) load(r[i], *tile, i, runs[k]);
      for (int i = 0; i < step_count; ++i) {
        const planning::Operation& step = steps[i];
        apply(step, r[first_step + i], r[step.a], r[step.b], r[step.c], count);
        if (step.dtype != dtype_of<T>) round_to(step.dtype, r[first_step + i], count);
      }
      for (int i = 0; i < recipe.outputs(); ++i)
        for (int k = 0; k < run_count; ++k)
          store(r[recipe.output(i).source], *tile, inputs + i, runs[k]);
    }
  }

 private:
  struct Position {
    Index row;
    Index column;
  };
  /// Part of a row, from vector `first` of a block: `whole` vectors, and `rest` lanes of another.
  struct Run {
    Position at;
    int first;
    int whole;
    int rest;
  };

  template <class V>
  GRAPHDSL_INLINE static void load(V* block, const Tile& tile, int port, const Run& run) {
    const T* from = reinterpret_cast<T*>(tile.data[port] + run.at.row * tile.row_bytes[port]);
    V* to = block + run.first;
    if (tile.recipe.repeats(port)) {
      const V value = V::splat(*from);
      for (int v = 0; v < run.whole + (run.rest > 0); ++v) to[v] = value;
      return;
    }
    from += run.at.column;
    for (V* const end = to + run.whole; to != end; ++to, from += V::lanes) {
      *to = V::load(from);
      asm("");  // or the compilers call memcpy, which costs more than a block does
    }
    if (run.rest > 0) *to = V::load(from, run.rest);
  }

  template <class V>
  GRAPHDSL_INLINE static void store(const V* block, const Tile& tile, int port, const Run& run) {
    T* to =
        reinterpret_cast<T*>(tile.data[port] + run.at.row * tile.row_bytes[port]) + run.at.column;
    const V* from = block + run.first;
    const int rest = run.rest;
    for (const V* const end = from + run.whole; from != end; ++from, to += V::lanes) {
      from->store(to);
      asm("");
    }
    if (rest > 0) from->store(to, rest);
  }

  template <ir::Op op, bool tanh_form = false, class V>
  GRAPHDSL_INLINE static void each(V* y, const V* a, const V* b, const V* c, int count) {
    for (int v = 0; v < count; ++v) y[v] = compute<op, tanh_form>(a[v], b[v], c[v]);
  }

  template <class V>
  GRAPHDSL_INLINE static void apply(const planning::Operation& step, V* y, const V* a, const V* b,
                                    const V* c, int count) {
#define GRAPHDSL_CASE(name) \
  case ir::Op::name: return each<ir::Op::name>(y, a, b, c, count)
    // clang-format off
    switch (step.op) {
      GRAPHDSL_CASE(neg); GRAPHDSL_CASE(abs); GRAPHDSL_CASE(exp); GRAPHDSL_CASE(expm1);
      GRAPHDSL_CASE(log); GRAPHDSL_CASE(log1p); GRAPHDSL_CASE(sqrt); GRAPHDSL_CASE(rsqrt);
      GRAPHDSL_CASE(sin); GRAPHDSL_CASE(cos); GRAPHDSL_CASE(tanh); GRAPHDSL_CASE(sigmoid);
      GRAPHDSL_CASE(erf); GRAPHDSL_CASE(relu); GRAPHDSL_CASE(floor); GRAPHDSL_CASE(ceil);
      GRAPHDSL_CASE(round); GRAPHDSL_CASE(logical_not); GRAPHDSL_CASE(cast); GRAPHDSL_CASE(add);
      GRAPHDSL_CASE(sub); GRAPHDSL_CASE(mul); GRAPHDSL_CASE(div); GRAPHDSL_CASE(pow);
      GRAPHDSL_CASE(minimum); GRAPHDSL_CASE(maximum); GRAPHDSL_CASE(equal); GRAPHDSL_CASE(less);
      GRAPHDSL_CASE(less_equal); GRAPHDSL_CASE(logical_and); GRAPHDSL_CASE(logical_or);
      GRAPHDSL_CASE(where);
      // clang-format on
      case ir::Op::gelu:
        return step.tanh_form ? each<ir::Op::gelu, true>(y, a, b, c, count)
                              : each<ir::Op::gelu, false>(y, a, b, c, count);
      default:
        return step.tanh_form ? each<ir::Op::pullback, true>(y, a, b, c, count)
                              : each<ir::Op::pullback, false>(y, a, b, c, count);
    }
#undef GRAPHDSL_CASE
  }

  template <DType dtype, class V>
  GRAPHDSL_INLINE static void round_each(V* y, int count) {
    if constexpr (dtype == DType::boolean || planning::lane_of(dtype) == dtype_of<T>)
      for (int v = 0; v < count; ++v) y[v] = narrow<dtype>(y[v]);
  }

  template <class V>
  GRAPHDSL_INLINE static void round_to(DType dtype, V* y, int count) {
    switch (dtype) {
      case DType::f16: return round_each<DType::f16>(y, count);
      case DType::bf16: return round_each<DType::bf16>(y, count);
      case DType::i8: return round_each<DType::i8>(y, count);
      case DType::u8: return round_each<DType::u8>(y, count);
      case DType::i32: return round_each<DType::i32>(y, count);
      default: return round_each<DType::boolean>(y, count);
    }
  }
};

template <class T>
LoopKernels interpreted_kernels(Isa isa) {
  LoopKernels kernels = kernels_around<T, ~0U, ~0U>(isa);
  if constexpr (std::is_integral_v<T>) {
    kernels.compute = &Baseline::run<InterpretedLoop<T>, const Tile*>;
  } else {
    kernels.compute = kernel_for<InterpretedLoop<T>, const Tile*>(isa);
  }
  return kernels;
}

}  // namespace graphdsl::cpu::detail
