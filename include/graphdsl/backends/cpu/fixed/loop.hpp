#pragma once

#include <array>
#include <graphdsl/backends/cpu/ports.hpp>
#include <graphdsl/backends/cpu/vectors/fitting.hpp>
#include <utility>

// Fused loops whose extents and strides are constants.

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu::detail::fixed {

/// How one port of a loop is read, written or reduced to.
struct LoopPort : Stepping {
  DType dtype;
  Op reduction;  ///< `invalid` if there is none.
  int source;    ///< The register of an output.
  Index totals;
  Index workspace;  ///< Where its totals are.
  bool is_long;     ///< Whether its totals take 64 bits, so that their error does not grow.
};

template <int Ports>
struct LoopNest {
  static constexpr Index longest_short_sum = 1024;

  std::array<LoopPort, Ports> ports{};
  Index extents[max_rank]{};
  int rank = 0;
  Index rows = 1;
  Index workspace_bytes = 0;

  constexpr LoopNest(const ir::Program& program, const planning::Plan& plan,
                     const planning::Step& step) {
    const planning::LoopCode code{plan.schedule.words.data() + step.detail};
    const Shape& shape = program.shape(step.node);
    for (int i = 0; LoopPort & port : ports) {
      const PlannedPort planned = planned_port(program, plan, step.first_port + i);
      const planning::Output output =
          i < step.inputs ? planning::Output{} : code.output(i - step.inputs);
      const Index totals = output.reduction == Op::invalid ? 0 : planned.shape.size();
      const bool is_long =
          output.reduction == Op::reduce_prod ||
          (output.reduction == Op::reduce_sum && shape.size() > totals * longest_short_sum);
      port = {stepping_of(planned.shape, planned.layout, 1),
              planned.dtype,
              output.reduction,
              output.source,
              totals,
              workspace_bytes,
              is_long};
      workspace_bytes += whole_pieces(totals * (is_long ? 8 : size_of(code.lane())), 16);
      ++i;
    }
    rank = merge_axes(shape, ports, extents);
    for (int axis = 1; axis < rank; ++axis) rows *= extents[axis];
  }
};

/// One port of a loop, at one of its rows.
template <class T, const auto& Nest, int I>
class Cursor {
  static constexpr LoopPort port = Nest.ports[I];
  static constexpr int rank = Nest.rank;
  static constexpr Index across = port.strides[0];
  using Element = graphdsl::detail::ElementOf<port.dtype>;
  using Sum = std::conditional_t<port.is_long, Total<T>, T>;

 public:
  GRAPHDSL_INLINE Cursor(std::byte* memory, std::byte* workspace)
      : memory_{reinterpret_cast<Element*>(memory)},
        totals_{reinterpret_cast<Sum*>(workspace + port.workspace)} {
    if constexpr (port.totals > 0)
      for (Index i = 0; i < port.totals; ++i) totals_[i] = identity_of<T>(port.reduction);
  }

  GRAPHDSL_INLINE void go_to(std::size_t row) {
    offset_ = 0;
    is_padding_ = false;
    GRAPHDSL_UNROLLED
    for (int axis = 1; axis < rank; ++axis) {
      const auto extent = static_cast<std::size_t>(Nest.extents[axis]);
      auto position = static_cast<Index>(axis + 1 < rank ? row % extent : row);
      row /= extent;
      if (axis == port.padded_axis) is_padding_ = !unpad(position);
      offset_ += position * port.strides[axis];
    }
  }

  template <class V>
  GRAPHDSL_INLINE V read(Index column) const {
    if constexpr (port.padded_axis != 0) {
      if (port.padded_axis > 0 && is_padding_) return V{};
      return read_lanes<V, across>(memory_ + offset_ + column * across);
    } else {
      const Index first = column - port.start;
      if (port.step == 1 && first >= 0 && first + V::lanes <= port.count)
        return read_lanes<V, across>(memory_ + offset_ + first * across);
      T lanes[V::lanes]{};
      for (int i = 0; i < V::lanes; ++i)
        if (Index position = column + i; unpad(position))
          lanes[i] = graphdsl::detail::convert<T>(memory_[offset_ + position * across]);
      return V::load(lanes);
    }
  }

  /// A reduction along the row gathers in `held`.
  template <class V>
  GRAPHDSL_INLINE void write(Index column, const V& x, V& held) const {
    if constexpr (port.reduction == Op::invalid) {
      write_lanes(memory_ + offset_ + column, x);
    } else if constexpr (holds) {
      held = combine(held, x);
    } else if constexpr (std::is_same_v<Sum, T> && across == 1) {
      T* const totals = totals_ + offset_ + column;
      combine(V::load(totals), x).store(totals);
    } else {
      fold(x, totals_ + offset_ + column * across);
    }
  }

  template <class V>
  GRAPHDSL_INLINE static V start() {
    return V::splat(holds ? identity_of<T>(port.reduction) : T{});
  }

  template <class V>
  GRAPHDSL_INLINE void release([[maybe_unused]] const V& held) const {
    if constexpr (holds && port.reduction == Op::reduce_sum && V::lanes > 1) {
      totals_[offset_] += sum_lanes(held);
    } else if constexpr (holds) {
      fold(held, totals_ + offset_);
    }
  }

  GRAPHDSL_INLINE void finish() const {
    if constexpr (port.totals > 0)
      for (Index i = 0; i < port.totals; ++i)
        memory_[i] = graphdsl::detail::convert<Element>(totals_[i]);
  }

 private:
  static constexpr bool holds =
      port.reduction != Op::invalid && port.reduction != Op::reduce_prod && across == 0;

  template <class V>
  GRAPHDSL_INLINE static V combine(const V& a, const V& b) {
    return ops::RuleOf<port.reduction>::Combine::meaning(a, b);
  }

  template <class V>
  GRAPHDSL_INLINE static void fold(const V& x, Sum* totals) {
    T lanes[V::lanes];
    x.store(lanes);
    for (int i = 0; i < V::lanes; ++i)
      combine(Scalar<Sum>{totals[i * across]}, Scalar<Sum>{lanes[i]}).store(totals + i * across);
  }

  /// Turns a position along the padded axis into one in memory. False if it is in the padding.
  GRAPHDSL_INLINE static bool unpad(Index& position) {
    constexpr Index step = most(port.step, 1);
    const Index distance = position - port.start;
    position = distance / step;
    return distance >= 0 && distance % step == 0 && position < port.count;
  }

  Element* memory_;
  Sum* totals_;
  Index offset_ = 0;
  bool is_padding_ = false;
};

template <const ir::Program& P, int At>
struct LoopStep {
  static constexpr const planning::Plan& plan = planning::plan_of<P>;
  static constexpr planning::Step step = plan.schedule.steps[At];
  static constexpr planning::LoopCode code{plan.schedule.words.data() + step.detail};
  static constexpr LoopNest<step.inputs + step.outputs> nest{P, plan, step};

  /// A few elements may have just been stored row by row, and a wider load would wait for them.
  static constexpr Shape shape = P.shape(step.node);
  static constexpr Index widest = shape.size() <= 64 && shape[-1] % 4 == 0 && shape[-1] > 0
                                      ? shape[-1]
                                      : shape.size();
};

template <class S, class Inputs = std::make_integer_sequence<int, S::step.inputs>,
          class Constants = std::make_integer_sequence<int, S::code.constants()>,
          class Operations = std::make_integer_sequence<int, S::code.operations()>,
          class Outputs = std::make_integer_sequence<int, S::step.outputs>>
class FusedLoop;

/// A loop's code over all of its shape. A row takes the widest vectors that it fills, and then
/// narrower ones for what is left.
template <class S, int... In, int... Constant, int... Step, int... Out>
class FusedLoop<S, std::integer_sequence<int, In...>, std::integer_sequence<int, Constant...>,
                std::integer_sequence<int, Step...>, std::integer_sequence<int, Out...>> {
  using T = graphdsl::detail::ElementOf<S::code.lane()>;
  static constexpr int inputs = sizeof...(In);
  static constexpr int first_step = inputs + sizeof...(Constant);
  static constexpr Index rows = S::nest.rows;
  static constexpr Index columns = S::nest.extents[0];
  // One spare entry each, since an array cannot be empty.
  static constexpr T constants[] = {immediate<T>(S::code.constant(Constant))..., 0};
  static constexpr planning::Operation steps[] = {S::code.operation(Step)..., {}};
  static constexpr int sources[] = {S::nest.ports[inputs + Out].source..., 0};

 public:
  static constexpr Index workspace_bytes = S::nest.workspace_bytes;
  static constexpr Index cost = rows * pieces(columns, 8) * (2 + inputs + Index{sizeof...(Step)});

  template <class Tag>
  GRAPHDSL_FLATTENED static void run(std::byte* const* at, std::byte* workspace) {
    each_row<Tag>(Cursor<T, S::nest, In>{at[In], workspace}...,
                  Cursor<T, S::nest, inputs + Out>{at[inputs + Out], workspace}...);
  }

 private:
  template <class Tag>
  GRAPHDSL_FLATTENED static void each_row(Cursor<T, S::nest, In>... from,
                                          Cursor<T, S::nest, inputs + Out>... to) {
    if constexpr (rows > 0 && columns > 0) {
      for (std::size_t row = 0; row < rows; ++row) {
        (from.go_to(row), ...);
        (to.go_to(row), ...);
        along<Tag, 0>(from..., to...);
      }
    }
    (to.finish(), ...);
  }

  template <class Tag, Index First>
  GRAPHDSL_FLATTENED static void along(const Cursor<T, S::nest, In>&... from,
                                       const Cursor<T, S::nest, inputs + Out>&... to) {
    using V = Fitting<Tag, T, least(columns - First, S::widest)>;
    constexpr Index end = columns - (columns - First) % V::lanes;
    constexpr Index stretch = 256 * V::lanes;  // No lane sums more terms than this at a time.
    for (Index start = First; start < end; start += stretch) {
      V held[] = {to.template start<V>()...};
      for (Index column = start; column < least(start + stretch, end); column += V::lanes) {
        V r[first_step + sizeof...(Step)];
        ((r[In] = from.template read<V>(column)), ...);
        ((r[inputs + Constant] = V::splat(constants[Constant])), ...);
        (..., (r[first_step + Step] =
                   narrow<steps[Step].dtype>(operate<Tag, steps[Step].op, steps[Step].tanh_form>(
                       r[steps[Step].a], r[steps[Step].b], r[steps[Step].c]))));
        (to.write(column, r[sources[Out]], held[Out]), ...);
      }
      (to.release(held[Out]), ...);
    }
    if constexpr (end < columns) along<Tag, end>(from..., to...);
  }
};

}  // namespace graphdsl::cpu::detail::fixed
GRAPHDSL_IEEE_END
