#pragma once

#include <cstddef>
#include <graphdsl/backends/cpu/counts.hpp>
#include <graphdsl/backends/cpu/names.hpp>

// The ops that work along one axis of dense tensors. Indices and positions have been checked.
//
// Each kernel takes its sizes from a node, at run time or during compilation. It is called with the
// addresses of the node's operands and result, and with `workspace_bytes()` of memory.

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu::detail {

/// Does nothing if the planner has put both in one place.
inline void move_bytes(std::byte* to, const std::byte* from, Index bytes) {
  if (to != from && bytes > 0) __builtin_memmove(to, from, static_cast<std::size_t>(bytes));
}

/// memcpy, with no call for a single element of the usual size.
inline void copy_bytes(std::byte* to, const std::byte* from, Index bytes) {
  if (bytes == 4) {
    __builtin_memcpy(to, from, 4);
  } else if (bytes > 0) {
    __builtin_memcpy(to, from, static_cast<std::size_t>(bytes));
  }
}

inline void copy_runs(std::byte* to, Index to_stride, const std::byte* from, Index from_stride,
                      Index runs, Index bytes) {
  for (Index i = 0; bytes > 0 && i < runs; ++i)
    copy_bytes(to + i * to_stride, from + i * from_stride, bytes);
}

/// A shape as the axes before a node's own, that axis, and the axes after it.
struct AroundAxis {
  Index outer;
  Index extent;
  Index inner;

  GRAPHDSL_COLD constexpr AroundAxis(const ir::Program& program, ir::NodeId id, const Shape& shape)
      : outer{shape.size(0, program.index(id))},
        extent{shape[program.index(id)]},
        inner{shape.size(program.index(id) + 1, shape.count)} {}
};

/// What the kernels below know of (x), (x, indices) or (x, indices, values).
struct Indexing {
  AroundAxis whole;  ///< Of x.
  AroundAxis part;   ///< Of what is read from x or written to it.
  Index size;        ///< Of an element.
  bool by_element;   ///< There is an index for each element, and not one for each slab.
  bool has_wide_indices;

  GRAPHDSL_COLD constexpr Indexing(const ir::Program& program, ir::NodeId id)
      : whole{program, id, program.shape(program.operand(id, 0))},
        part{program, id,
             program.shape(program.operands(id).count == 3 ? program.operand(id, 2) : id)},
        size{size_of(program.type(id).dtype)},
        by_element{program[id].op == Op::gather || program[id].op == Op::scatter ||
                   program[id].op == Op::scatter_add},
        has_wide_indices{program.operands(id).count > 1 &&
                         program.type(program.operand(id, 1)).dtype == DType::i64} {}

  [[nodiscard]] static constexpr Index workspace_bytes() { return 0; }

 protected:
  [[nodiscard]] Index index(const std::byte* indices, Index i) const {
    return has_wide_indices ? reinterpret_cast<const i64*>(indices)[i]
                            : reinterpret_cast<const i32*>(indices)[i];
  }
  [[nodiscard]] Index slab() const { return whole.inner * size; }
  [[nodiscard]] Index whole_bytes() const { return whole.outer * whole.extent * slab(); }

  /// Calls `visit(in_whole, in_part, length)` for each run of elements, in the order of the
  /// indices.
  template <class Visit>
  GRAPHDSL_INLINE void each_run(const std::byte* indices, const Visit& visit) const {
    const Index runs = by_element ? part.inner : 1;
    const Index length = by_element ? 1 : part.inner;
    Index done = 0;
    for (Index a = 0, next = 0; a < part.outer; ++a, next = by_element ? next : 0)
      for (Index i = 0; i < part.extent; ++i)
        for (Index b = 0; b < runs; ++b, done += length)
          visit(((a * whole.extent + index(indices, next++)) * runs + b) * length, done, length);
  }
};

struct SliceAt : Indexing {
  using Indexing::Indexing;

  GRAPHDSL_INLINE void operator()(std::byte* const* at, std::byte*) const {
    const Index bytes = part.extent * slab();
    copy_runs(at[2], bytes, at[0] + index(at[1], 0) * slab(), whole.extent * slab(), whole.outer,
              bytes);
  }
};

struct UpdateSlice : Indexing {
  using Indexing::Indexing;

  GRAPHDSL_INLINE void operator()(std::byte* const* at, std::byte*) const {
    const Index bytes = part.extent * slab();
    move_bytes(at[3], at[0], whole_bytes());
    copy_runs(at[3] + index(at[1], 0) * slab(), whole.extent * slab(), at[2], bytes, whole.outer,
              bytes);
  }
};

/// index_select and gather.
struct Gather : Indexing {
  using Indexing::Indexing;

  GRAPHDSL_INLINE void operator()(std::byte* const* at, std::byte*) const {
    each_run(at[1], [x = at[0], y = at[2], size = size](Index from, Index to, Index length) {
      copy_bytes(y + to * size, x + from * size, length * size);
    });
  }
};

struct Overwrite : Indexing {
  using Indexing::Indexing;

  GRAPHDSL_INLINE void operator()(std::byte* const* at, std::byte*) const {
    move_bytes(at[3], at[0], whole_bytes());
    each_run(at[1], [values = at[2], y = at[3], size = size](Index to, Index from, Index) {
      copy_bytes(y + to * size, values + from * size, size);
    });
  }
};

/// index_add and scatter_add.
template <class T>
struct AddAtIndices : Indexing {
  using Indexing::Indexing;

  GRAPHDSL_INLINE void operator()(std::byte* const* at, std::byte*) const {
    const T* const values = reinterpret_cast<const T*>(at[2]);
    T* const y = reinterpret_cast<T*>(at[3]);
    move_bytes(at[3], at[0], whole_bytes());
    each_run(at[1], [=](Index to, Index from, Index length) {
      for (Index k = 0; k < length; ++k)
        y[to + k] = ops::evaluate<ops::rules::Add>(y[to + k], values[from + k]);
    });
  }
};

template <class T>
struct Cumsum : Indexing {
  using Indexing::Indexing;
  using Sum = std::conditional_t<std::is_integral_v<T>, T, f64>;

  [[nodiscard]] constexpr Index workspace_bytes() const { return whole.inner * Index{sizeof(Sum)}; }

  GRAPHDSL_INLINE void operator()(std::byte* const* at, std::byte* workspace) const {
    Sum* const sums = reinterpret_cast<Sum*>(workspace);
    const T* from = reinterpret_cast<const T*>(at[0]);
    T* to = reinterpret_cast<T*>(at[1]);
    for (Index a = 0; a < whole.outer; ++a)
      for (Index i = 0; i < whole.extent; ++i)
        for (Index b = 0; b < whole.inner; ++b) {
          sums[b] = ops::evaluate<ops::rules::Add, Sum, Sum>(i > 0 ? sums[b] : 0, *from++);
          *to++ = static_cast<T>(sums[b]);
        }
  }
};

template <class T>
struct Iota {
  Index count;

  constexpr Iota(const ir::Program& program, ir::NodeId id) : count{program.shape(id).size()} {}

  [[nodiscard]] static constexpr Index workspace_bytes() { return 0; }

  GRAPHDSL_INLINE void operator()(std::byte* const* at, std::byte*) const {
    T* const y = reinterpret_cast<T*>(at[0]);
    for (Index i = 0; i < count; ++i) y[i] = graphdsl::detail::convert<T>(i);
  }
};

/// The kernel above that runs `op` on elements of T, or void.
template <Op op, class T>
constexpr auto serial_kernel_of() {
  constexpr bool wide = std::is_floating_point_v<T> || std::is_same_v<T, i64>;
  constexpr bool adds = op == Op::index_add || op == Op::scatter_add;
  // clang-format off
  if constexpr (op == Op::iota) return std::type_identity<Iota<T>>{};
  else if constexpr (op == Op::index_select || op == Op::gather) return std::type_identity<Gather>{};
  else if constexpr (op == Op::slice_at) return std::type_identity<SliceAt>{};
  else if constexpr (op == Op::update_slice) return std::type_identity<UpdateSlice>{};
  else if constexpr (op == Op::scatter) return std::type_identity<Overwrite>{};
  else if constexpr (wide && adds) return std::type_identity<AddAtIndices<T>>{};
  else if constexpr (wide && op == Op::cumsum) return std::type_identity<Cumsum<T>>{};
  else return std::type_identity<void>{};
  // clang-format on
}

template <Op op, class T>
using SerialKernel = typename decltype(serial_kernel_of<op, T>())::type;

/// Copies one operand of a concat to `y`, and returns where the next one goes.
struct ConcatPart {
  Index runs = 0;
  Index bytes = 0;
  Index stride = 0;

  ConcatPart() = default;
  GRAPHDSL_COLD constexpr ConcatPart(const ir::Program& program, ir::NodeId id, int operand) {
    const AroundAxis whole{program, id, program.shape(id)};
    const Index slab = whole.inner * size_of(program.type(id).dtype);
    runs = whole.outer;
    bytes = program.shape(program.operand(id, operand))[program.index(id)] * slab;
    stride = whole.extent * slab;
  }

  GRAPHDSL_INLINE std::byte* operator()(std::byte* y, const std::byte* part) const {
    copy_runs(y, stride, part, bytes, runs, bytes);
    return runs > 0 ? y + bytes : y;
  }
};

}  // namespace graphdsl::cpu::detail
GRAPHDSL_IEEE_END
