#pragma once

#include <algorithm>
#include <array>
#include <graphdsl/backends/ipu/device/operand.hpp>
#include <graphdsl/backends/ipu/kernels.hpp>
#include <vector>

GRAPHDSL_IEEE_BEGIN
// The vertices of products, on one tile's dense boxes. A convolution's are [batch, group, channel,
// space...], and its weights [group, out, in, taps...]. It gathers patches [in * taps, places], so
// that one plain loop, which rounds as the matrix unit does, serves matmul and all three passes.
namespace graphdsl::ipu::detail {

template <class Number>
struct Matrix {
  const Number* data;
  i64 row_stride, column_stride;

  static Matrix stored(const Number* data, i64 rows, i64 columns, bool transposed) {
    return transposed ? Matrix{data, 1, rows} : Matrix{data, columns, 1};
  }
  Number operator()(i64 row, i64 column) const {
    return data[row * row_stride + column * column_stride];
  }
};

/// c += a b. As in the matrix unit, f16 partials are rounded after every 16 terms.
template <class Number>
void multiply_add(Matrix<Number> a, Matrix<Number> b, Number* c, i64 rows, i64 depth, i64 columns,
                  DType partials) {
  const i64 block = partials == DType::f16 ? 16 : depth;
  for (i64 row = 0; row < rows; ++row) {
    Number* sums = c + row * columns;
    for (i64 first = 0; first < depth; first += block) {
      for (i64 k = first; k < std::min(depth, first + block); ++k) {
        const Number factor = a(row, k);
        for (i64 j = 0; j < columns; ++j) sums[j] = plus(sums[j], factor * b(k, j));
      }
      if constexpr (FloatElement<Number>) {
        if (partials != DType::f16) continue;
        for (i64 j = 0; j < columns; ++j) sums[j] = f16{sums[j]};
      }
    }
  }
}

template <class Number>
std::vector<Number> starting_sums(const Operand& output, bool accumulate) {
  return accumulate ? output.loaded<Number>() : std::vector<Number>(output.size());
}

template <class Number>
void run_matmul(const MatMul& kernel, const Operand& left, const Operand& right,
                const Operand& output) {
  const std::size_t batch = left.extents().size() - 2;
  const bool flip_a = kernel.transposes.a != 0;
  const bool flip_b = kernel.transposes.b != 0;
  const i64 rows = left.extents()[flip_a ? batch + 1 : batch];
  const i64 depth = left.extents()[flip_a ? batch : batch + 1];
  const i64 columns = output.extents().back();
  const auto a = left.loaded<Number>();
  const auto b = right.loaded<Number>();
  auto c = starting_sums<Number>(output, kernel.accumulate);
  for (i64 g = 0, groups = product(left.extents(), 0, batch); g < groups; ++g) {
    multiply_add(Matrix<Number>::stored(a.data() + g * rows * depth, rows, depth, flip_a),
                 Matrix<Number>::stored(b.data() + g * depth * columns, depth, columns, flip_b),
                 c.data() + g * rows * columns, rows, depth, columns, output.dtype);
  }
  output.store(c);
}

/// For each kernel position and each output position in `y`, the input position that it reads
/// within `x`, or -1 for padding and for positions that are another tile's.
inline Dims patch_positions(const ir::Window& window, const Box& x, const Box& y) {
  const auto rank = static_cast<std::ptrdiff_t>(x.size());
  const Dims kernel(window.kernel, window.kernel + rank);
  const Dims outputs = extents(y);
  Dims positions;
  if (volume(y) == 0) return positions;
  Dims tap(rank, 0);
  Dims output(rank, 0);
  do {
    do {
      i64 position = 0;
      for (std::ptrdiff_t i = 0; i < rank && position >= 0; ++i) {
        const i64 at = (y[i].begin + output[i]) * window.stride[i] - window.before[i] +
                       tap[i] * window.dilation[i] - x[i].begin;
        position = at >= 0 && at < x[i].size() ? position * x[i].size() + at : -1;
      }
      positions.push_back(position);
    } while (detail::advance(output, outputs));
  } while (detail::advance(tap, kernel));
  return positions;
}

/// All three passes are products with the matrix of input patches, or with its gradient.
inline void run_convolution(const Convolution& kernel, const Operand& left, const Operand& right,
                            const Operand& output) {
  using Number = f32;
  const bool for_input = kernel.op == ir::Op::conv_input_grad;
  const bool for_weights = kernel.op == ir::Op::conv_weight_grad;
  const auto rank = static_cast<std::ptrdiff_t>(left.box().size());
  const Box result_box(output.box().end() - rank, output.box().end());
  const Box& x_box = for_input ? result_box : left.box();
  const Box& y_box = for_input ? left.box() : for_weights ? right.box() : result_box;
  std::array numbers{left.loaded<Number>(), right.loaded<Number>(),
                     starting_sums<Number>(output, kernel.accumulate)};
  Number* x = numbers[for_input ? 2 : 0].data();
  Number* w = numbers[for_weights ? 2 : 1].data();
  Number* y = numbers[for_input ? 0 : for_weights ? 1 : 2].data();

  const Box x_space(x_box.begin() + 3, x_box.end());
  const Box y_space(y_box.begin() + 3, y_box.end());
  const Dims positions = patch_positions(kernel.window, x_space, y_space);
  const i64 groups = x_box[1].size();
  const i64 in = x_box[2].size();
  const i64 out = y_box[2].size();
  const i64 places = volume(y_space);
  const i64 area = volume(x_space);
  const i64 depth = places == 0 ? 0 : in * std::ssize(positions) / places;
  std::vector<Number> patches(depth * places);
  const auto for_each_patch_element = [&](Number* image, const auto& visit) {
    Number* next = patches.data();
    for (i64 channel = 0; channel < in; ++channel) {
      for (const i64 position : positions) {
        if (position >= 0) visit(*next, image[channel * area + position]);
        ++next;
      }
    }
  };
  using M = Matrix<Number>;
  for (i64 item = 0; item < x_box[0].size() * groups; ++item) {
    Number* image = x + item * in * area;
    Number* filters = w + item % groups * out * depth;
    Number* map = y + item * out * places;
    if (for_input) {
      std::fill(patches.begin(), patches.end(), Number{});
      multiply_add(M{filters, 1, depth}, M{map, places, 1}, patches.data(), depth, out, places,
                   output.dtype);
      for_each_patch_element(image,
                             [](Number patch, Number& pixel) { pixel = plus(pixel, patch); });
      continue;
    }
    for_each_patch_element(image, [](Number& patch, Number pixel) { patch = pixel; });
    if (for_weights) {
      multiply_add(M{map, places, 1}, M{patches.data(), 1, places}, filters, out, places, depth,
                   output.dtype);
    } else {
      multiply_add(M{filters, depth, 1}, M{patches.data(), places, 1}, map, out, depth, places,
                   output.dtype);
    }
  }
  output.store(numbers[2]);
}

}  // namespace graphdsl::ipu::detail
GRAPHDSL_IEEE_END
