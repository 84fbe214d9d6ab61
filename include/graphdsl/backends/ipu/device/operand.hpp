#pragma once

#include <cstddef>
#include <cstring>
#include <graphdsl/backends/ipu/mapping.hpp>
#include <graphdsl/backends/ipu/target.hpp>
#include <graphdsl/core/error.hpp>
#include <graphdsl/core/format.hpp>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::ipu::detail {

inline i32 narrow(i64 value) {
  if (std::in_range<i32>(value)) return static_cast<i32>(value);
  throw DataError{fmt::format(
      "the i64 value {} does not fit the 32 bits in which an IPU keeps integers", value)};
}

/// Calls `visit` with a zero of the type that a tile stores for `dtype`.
template <class Visit>
void visit_stored(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::f16: return visit(f16{});
    case DType::f32: return visit(f32{});
    case DType::i8: return visit(i8{});
    case DType::u8:
    case DType::boolean: return visit(u8{});
    default: return visit(i32{});
  }
}

/// Calls `visit` with a zero of the type that a vertex computes `dtype` in.
template <class Visit>
void visit_number(DType dtype, const Visit& visit) {
  if (is_float(dtype)) {
    visit(f32{});
  } else {
    visit(i64{});
  }
}

/// Integers wrap round.
template <class Number>
Number plus(Number a, Number b) {
  if constexpr (std::is_integral_v<Number>) {
    return static_cast<Number>(static_cast<std::uint64_t>(a) + static_cast<std::uint64_t>(b));
  } else {
    return a + b;
  }
}

/// A part's box, in the forms that vertices use.
struct PartShape {
  Box box;
  Dims extents;
};

/// All that a vertex is given of a buffer: the bytes on its own tile, and which elements they are.
struct Operand {
  std::span<std::byte> bytes;
  DType dtype;
  const PartShape* part;
  const Dims* whole_shape;

  [[nodiscard]] const Box& box() const { return part->box; }
  [[nodiscard]] const Dims& extents() const { return part->extents; }
  [[nodiscard]] i64 size() const { return std::ssize(bytes) / stored_size(dtype); }

  template <class Number>
  void load(std::vector<Number>& numbers) const {
    numbers.resize(size());
    visit_stored(dtype, [&]<class Stored>(Stored stored) {
      if constexpr (FloatElement<Stored> == FloatElement<Number>) {
        const std::byte* next = bytes.data();
        for (Number& number : numbers) {
          std::memcpy(&stored, std::exchange(next, next + sizeof stored), sizeof stored);
          number = graphdsl::detail::convert<Number>(stored);
        }
      }
    });
  }
  template <class Number>
  [[nodiscard]] std::vector<Number> loaded() const {
    std::vector<Number> numbers;
    load(numbers);
    return numbers;
  }

  template <class Number>
  void store(const std::vector<Number>& numbers) const {
    visit_stored(dtype, [&]<class Stored>(Stored) {
      if constexpr (FloatElement<Stored> == FloatElement<Number>) {
        std::byte* next = bytes.data();
        for (const Number number : numbers) {
          if constexpr (IntegerElement<Number>) {
            if (dtype == DType::i64) narrow(number);
          }
          const auto stored = static_cast<Stored>(number);
          std::memcpy(std::exchange(next, next + sizeof stored), &stored, sizeof stored);
        }
      }
    });
  }
};

/// Calls `visit(i, j)` for element i of a box with `extents`, and the element j that it meets in
/// `smaller`, which has extent 1 on some axes.
template <class Visit>
void for_each_broadcast(const Dims& extents, const Dims& smaller, const Visit& visit) {
  if (product(extents) == 0) return;
  const View pairs = View::whole(smaller).broadcast_to(extents).collapsed();
  Dims index(pairs.shape.size() - 1, 0);
  i64 i = 0;
  do {
    i64 j = 0;
    for (std::size_t axis = 0; axis < index.size(); ++axis) j += index[axis] * pairs.strides[axis];
    for (i64 k = 0; k < pairs.shape.back(); ++k) visit(i++, j + k * pairs.strides.back());
  } while (detail::advance(index, pairs.shape));
}

/// Calls `visit(local, position, count)` for each row of a box: where it starts in the box, and
/// in the whole tensor.
template <class Visit>
void for_each_row(const PartShape& part, const Dims& whole_shape, const Visit& visit) {
  if (part.box.empty()) return visit(0, 0, 1);
  if (product(part.extents) == 0) return;
  Dims index(part.box.size() - 1, 0);
  i64 local = 0;
  do {
    i64 position = 0;
    for (std::size_t axis = 0; axis < index.size(); ++axis) {
      position = (position + part.box[axis].begin + index[axis]) * whole_shape[axis + 1];
    }
    visit(local, position + part.box.back().begin, part.extents.back());
    local += part.extents.back();
  } while (detail::advance(index, part.extents));
}

/// Copies elements from the host's form to a tile's, or back.
inline void copy_to_tile(DType dtype, const std::byte* host, std::byte* tile, i64 count) {
  if (dtype != DType::i64) {
    std::memcpy(tile, host, count * size_of(dtype));
    return;
  }
  for (i64 i = 0; i < count; ++i) {
    i64 wide = 0;
    std::memcpy(&wide, host + i * sizeof(i64), sizeof(i64));
    const i32 narrowed = narrow(wide);
    std::memcpy(tile + i * sizeof(i32), &narrowed, sizeof(i32));
  }
}

inline void copy_to_host(DType dtype, const std::byte* tile, std::byte* host, i64 count) {
  if (dtype != DType::i64) {
    std::memcpy(host, tile, count * size_of(dtype));
    return;
  }
  for (i64 i = 0; i < count; ++i) {
    i32 narrowed = 0;
    std::memcpy(&narrowed, tile + i * sizeof(i32), sizeof(i32));
    const i64 wide = narrowed;
    std::memcpy(host + i * sizeof(i64), &wide, sizeof(i64));
  }
}

}  // namespace graphdsl::ipu::detail
GRAPHDSL_IEEE_END
