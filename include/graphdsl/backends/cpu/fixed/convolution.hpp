#pragma once

#include <graphdsl/backends/cpu/ports.hpp>
#include <graphdsl/backends/cpu/vectors/fitting.hpp>

// Convolutions as plain sums. They need no memory besides their operands, and little code.

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu::detail::fixed {

/// One spatial axis. An image with fewer than three has extents of 1 before its own.
struct SlidingAxis {
  Index in = 1, out = 1, kernel = 1, stride = 1, before = 0, dilation = 1;

  /// Where output position 0 reads, for a tap of the kernel.
  [[nodiscard]] constexpr Index origin(Index tap) const { return tap * dilation - before; }
  /// The outputs in [first, end) read inside the image.
  [[nodiscard]] constexpr Index first(Index tap) const {
    return pieces(most(-origin(tap), 0), stride);
  }
  [[nodiscard]] constexpr Index end(Index tap) const {
    return least(out, pieces(most(in - origin(tap), 0), stride));
  }
};

/// A step of conv, conv_input_grad or conv_weight_grad. All three walk the terms of
/// sum(y * conv(x, weight)), a row of `y` at a time, and add to the one that is their result.
template <const ir::Program& P, int At>
class ConvolutionStep {
  static constexpr planning::Step step = planning::plan_of<P>.schedule.steps[At];
  static constexpr Op op = P[step.node].op;
  static constexpr int result = step.inputs;
  static constexpr int x_port = op == Op::conv_input_grad ? result : 0;
  static constexpr int weight_port = op == Op::conv_weight_grad ? result : 1;
  static constexpr int y_port = op == Op::conv ? result : op == Op::conv_input_grad ? 0 : 1;

  static constexpr Shape shape_of(int port) {
    return P.shape(port == result ? step.node : P.operand(step.node, port));
  }
  static constexpr SlidingAxis axis_of(int from_end) {
    const auto window = P.template attributes<ir::Window>(step.node);
    const int i = shape_of(x_port).count - 2 - from_end;
    if (i < 0) return {};
    return {shape_of(x_port)[2 + i], shape_of(y_port)[2 + i], window.kernel[i],
            window.stride[i],        window.before[i],        window.dilation[i]};
  }

  using T = graphdsl::detail::ElementOf<P.type(step.node).dtype>;
  static constexpr SlidingAxis depth = axis_of(3);
  static constexpr SlidingAxis height = axis_of(2);
  static constexpr SlidingAxis width = axis_of(1);
  static constexpr Index images = shape_of(x_port)[0];
  static constexpr Index in_channels = shape_of(x_port)[1];
  static constexpr Index out_channels = shape_of(y_port)[1];
  static constexpr Index group_in = shape_of(weight_port)[1];
  static constexpr Index group_out =
      most(out_channels / P.template attributes<ir::Window>(step.node).groups, 1);
  static constexpr Index size = shape_of(result).size();
  static constexpr bool has_bias =
      op == Op::conv && planning::plan_of<P>.schedule.ports[step.first_port + 2].node != 0;
  static constexpr bool has_addend =
      op == Op::conv && planning::plan_of<P>.schedule.ports[step.first_port + 3].node != 0;

 public:
  static constexpr Index workspace_bytes = 0;
  static constexpr Index cost = Index{1} << 20;

  template <class Tag>
  GRAPHDSL_FLATTENED static void run(std::byte* const* at, std::byte*) {
    const auto port = [&](int i) { return reinterpret_cast<T*>(at[i]); };
    T* const to = port(result);
    // The planner takes a term along the last axis for a bias.
    for (Index i = 0; i < size; ++i)
      to[i] = (has_addend ? port(3)[i] : 0) + (has_bias ? port(2)[i % width.out] : 0);
    for (Index image = 0; image < images; ++image)
      for (Index out = 0; out < out_channels; ++out)
        for (Index in = 0; in < group_in; ++in) {
          const Index channel = image * in_channels + out / group_out * group_in + in;
          between_channels<Tag>(
              port(x_port) + channel * depth.in * height.in * width.in,
              port(weight_port) +
                  (out * group_in + in) * depth.kernel * height.kernel * width.kernel,
              port(y_port) + (image * out_channels + out) * depth.out * height.out * width.out);
        }
    if constexpr (op == Op::conv && step.detail != 0)
      for (Index i = 0; i < size; ++i) to[i] = ops::evaluate<ops::rules::Relu>(to[i]);
  }

 private:
  template <class Tag>
  GRAPHDSL_FLATTENED static void between_channels(T* x, T* weight, T* y) {
    for (Index d = 0; d < depth.kernel; ++d)
      for (Index h = 0; h < height.kernel; ++h)
        for (Index w = 0; w < width.kernel; ++w, ++weight)
          for (Index plane = depth.first(d); plane < depth.end(d); ++plane)
            for (Index row = height.first(h); row < height.end(h); ++row) {
              const Index x_row = (plane * depth.stride + depth.origin(d)) * height.in +
                                  row * height.stride + height.origin(h);
              const Index first = width.first(w);
              if (first >= width.end(w)) continue;
              along_row<Tag>(x + x_row * width.in + first * width.stride + width.origin(w), *weight,
                             y + (plane * height.out + row) * width.out + first,
                             width.end(w) - first);
            }
  }

  template <class Tag>
  GRAPHDSL_FLATTENED static void along_row(T* x, T& weight, T* y, Index count) {
    using V = Fitting<Tag, T, width.stride == 1 ? width.out / 2 : 1>;
    const Index whole = count / V::lanes * V::lanes;
    add_terms<V>(x, weight, y, 0, whole);
    if constexpr (V::lanes > 1) add_terms<Scalar<T>>(x, weight, y, whole, count);
  }

  template <class V>
  GRAPHDSL_INLINE static void add_terms(T* x, T& weight, T* y, Index first, Index end) {
    V held = op == Op::conv_weight_grad ? V{} : V::splat(weight);
    for (Index i = first; i < end; i += V::lanes) {
      T* const pixel = x + i * width.stride;
      if constexpr (op == Op::conv) fma(held, V::load(pixel), V::load(y + i)).store(y + i);
      if constexpr (op == Op::conv_input_grad)
        fma(held, V::load(y + i), V::load(pixel)).store(pixel);
      if constexpr (op == Op::conv_weight_grad) held = fma(V::load(pixel), V::load(y + i), held);
    }
    if constexpr (op == Op::conv_weight_grad) weight += sum_lanes(held);
  }
};

}  // namespace graphdsl::cpu::detail::fixed
GRAPHDSL_IEEE_END
