#pragma once

#include <array>
#include <graphdsl/runtime/host_matrix.hpp>
#include <iterator>
#include <string_view>
#include <utility>

GRAPHDSL_IEEE_BEGIN
// What a caller passes to a run, and what kind of data that is.
namespace graphdsl {

/// Refers to an lvalue and owns a temporary.
template <class Data, bool IsFetch>
struct Binding {
  static constexpr bool is_fetch = IsFetch;
  std::string_view name;
  Data data;
};

template <Name N, class Data, bool IsFetch>
struct NamedBinding : Binding<Data, IsFetch> {
  static constexpr std::string_view static_name = N;
};

/// Data for an input: a number, a flat range of the right length, or an xtensor expression, an
/// Eigen matrix, a range of such matrices or a HostTensor of the right shape.
template <class Data>
Binding<Data, false> feed(std::string_view name, Data&& data) {
  return {name, std::forward<Data>(data)};
}
template <Name N, class Data>
NamedBinding<N, Data, false> feed(Data&& data) {
  return {{N, std::forward<Data>(data)}};
}
template <Name N, class T, std::size_t Size>
auto feed(T (&&list)[Size]) {
  return feed<N>(std::to_array(std::move(list)));
}

namespace detail {

/// A temporary that is only a view, as a std::span is, can be written through.
template <class Buffer>
concept Lasting = std::is_lvalue_reference_v<Buffer> ||
                  std::ranges::enable_borrowed_range<Buffer> || MatrixView<Buffer>;

}  // namespace detail

/// Has an output written straight into the caller's number or dense row-major buffer, or copied
/// into Eigen's matrices of any other layout.
template <detail::Lasting Buffer>
Binding<Buffer, true> fetch(std::string_view name, Buffer&& buffer) {
  return {name, std::forward<Buffer>(buffer)};
}
template <Name N, detail::Lasting Buffer>
NamedBinding<N, Buffer, true> fetch(Buffer&& buffer) {
  return {{N, std::forward<Buffer>(buffer)}};
}

namespace detail {

template <class X>
concept Bound = requires { std::remove_cvref_t<X>::is_fetch; };

template <class X>
concept Number = std::is_arithmetic_v<X> || FloatElement<X>;

/// An xtensor expression, recognised without including xtensor.
template <class X>
concept Shaped = requires(X& x) {
  x.dimension();
  x.shape();
  x.begin();
};

template <class X>
concept Strided = Shaped<X> && requires(X& x) {
  x.strides();
  x.data() + x.data_offset();
};

/// Numbers in a row, with no shape of their own.
template <class X>
concept Flat = !Shaped<X> && !Matrices<X> && requires(X& x) {
  std::ranges::data(x);
  std::ranges::size(x);
};

template <class X>
struct HostElement
    : std::type_identity<std::iter_value_t<decltype(std::ranges::begin(std::declval<X&>()))>> {};
template <Number X>
struct HostElement<X> : std::type_identity<std::remove_const_t<X>> {};
template <Shaped X>
struct HostElement<X> : std::type_identity<typename X::value_type> {};
template <HostMatrix X>
struct HostElement<X> : std::type_identity<typename X::Scalar> {};
template <MatrixRange X>
struct HostElement<X> : HostElement<ItemOf<X>> {};

/// Whether host elements of type T are those of `dtype`. `long long` and `long` are both i64.
template <class T>
constexpr bool is_stored_as(DType dtype) {
  if constexpr (Element<T>) return dtype == dtype_of<T>;
  return std::is_integral_v<T> && is_integer(dtype) && size_of(dtype) == sizeof(T) &&
         std::is_signed_v<T> == (dtype != DType::u8);
}

/// The address of the elements if they are dense and row-major, or null. The data has `shape`.
template <class Data>
auto dense_address(Data& data, [[maybe_unused]] const Shape& shape) {
  using T = typename HostElement<Data>::type;
  if constexpr (Number<std::remove_const_t<Data>>) {
    return &data;
  } else if constexpr (StoredMatrix<Data>) {
    return is_row_major(data) ? data.data() : nullptr;
  } else if constexpr (Strided<Data>) {
    bool dense = true;
    i64 stride = 1;
    for (int axis = shape.rank() - 1; axis >= 0; stride *= shape[axis--])
      dense &= shape[axis] == 1 || data.strides()[static_cast<std::size_t>(axis)] == stride;
    return dense ? data.data() + data.data_offset() : nullptr;
  } else if constexpr (Flat<Data>) {
    return std::ranges::data(data);
  } else {
    return static_cast<const T*>(nullptr);
  }
}

}  // namespace detail

}  // namespace graphdsl
GRAPHDSL_IEEE_END
