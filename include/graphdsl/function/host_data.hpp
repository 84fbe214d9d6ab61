#pragma once

#include <graphdsl/function/status.hpp>
#include <graphdsl/runtime/declarations.hpp>
#include <span>

GRAPHDSL_IEEE_BEGIN
// Host data for a `Function`, with no heap and no exceptions.
namespace graphdsl::detail {

/// A stream or a variable of a program, as the host sees it.
template <const ir::Program& P, int Index, bool IsOutput>
struct HostStream {
  static constexpr const ir::Stream& stream = (IsOutput ? P.outputs : P.inputs)[Index];
  static constexpr TensorType type = host_type(P, stream);

  static constexpr Text describe() {
    return message(IsOutput ? "output '" : "input '", P.text(stream.name), "' is ", type);
  }
};

template <const ir::Program& P, int Index>
struct HostVariable {
  static constexpr TensorType type = P.types[P.variables[Index].type];

  static constexpr Text describe() {
    return message("variable '", P.text(P.variables[Index].name), "' is ", type);
  }
};

/// A HostTensor, recognised without including it.
template <class X>
concept Typed = requires(X& x) {
  { x.type() } -> std::convertible_to<TensorType>;
  x.data();
};

/// The length that the type of a flat range fixes, or `std::dynamic_extent`.
template <class Data>
constexpr std::size_t fixed_length() {
  if constexpr (Number<std::remove_const_t<Data>>) {
    return 1;
  } else if constexpr (Flat<Data> && requires(Data& data) { std::span{data}; }) {
    return decltype(std::span{std::declval<Data&>()})::extent;
  } else {
    return std::dynamic_extent;
  }
}

template <class Data>
bool has_shape(Data& data, const Shape& shape) {
  if constexpr (HostMatrix<Data>) {
    return matrix_fits(data, shape);
  } else if constexpr (MatrixRange<Data>) {
    i64 count = 0;
    for (const auto& matrix : data)
      count += matrix_fits(matrix, shape.without(0)) ? 1 : shape[0] + 1;
    return shape.rank() > 0 && count == shape[0];
  } else if constexpr (Shaped<Data>) {
    return data.dimension() == static_cast<std::size_t>(shape.rank()) &&
           Shape::of(data.shape()) == shape;
  } else if constexpr (Number<std::remove_const_t<Data>>) {
    return true;
  } else {
    return std::ranges::distance(data) == shape.size();
  }
}

/// The caller's `Data` for `Port`, as dense elements of its dtype. They stay where they are if they
/// can. Otherwise they pass through this object, which is on the stack, so they must be few.
template <class Port, class Data, bool IsWritten>
class DenseData {
  static constexpr TensorType type = Port::type;
  static constexpr Shape shape = type.shape;
  static constexpr auto size = static_cast<std::size_t>(shape.size());
  static constexpr i64 most_copied_bytes = 4096;
  using T = ElementOf<type.dtype>;
  using Given =
      typename std::conditional_t<Typed<Data>, std::type_identity<T>, HostElement<Data>>::type;

  static constexpr bool is_same_dtype = is_stored_as<Given>(type.dtype);
  static constexpr bool narrows =
      !IsWritten && sizeof(Given) == 8 && std::is_signed_v<Given> &&
      type.dtype == (std::is_integral_v<Given> ? DType::i32 : DType::f32);
  static constexpr bool is_in_place =
      is_same_dtype && (Typed<Data> || Flat<Data> || Number<std::remove_const_t<Data>>);
  static constexpr bool can_copy = !is_in_place && type.bytes() <= most_copied_bytes;

  static constexpr Text but(std::string_view what) {
    return message(Port::describe(), " but ", what);
  }
  static constexpr Text other_shape() { return but("the data has another shape, length or dtype"); }
  static constexpr Text too_large() { return but("a value does not fit it"); }
  static constexpr Text not_dense() {
    return but(
        "the data is not dense, row-major and of that dtype, and is too large to copy on the "
        "stack");
  }

  static constexpr ir::Verdict judge() {
    constexpr std::size_t length = Typed<Data> ? std::dynamic_extent : fixed_length<Data>();
    if (!is_same_dtype && !narrows)
      return ir::Verdict{but("the data has elements of another type")};
    if (length != std::dynamic_extent && length != size)
      return ir::Verdict{
          but(message("the data has ", length, length == 1 ? " element" : " elements"))};
    if (!can_copy && !is_in_place && !(is_same_dtype && (StoredMatrix<Data> || Strided<Data>)))
      return ir::Verdict{not_dense()};
    return {};
  }

 public:
  static constexpr ir::Verdict verdict = judge();
  explicit DenseData(Data& data) : data_{data} {}

  Status open() {
    if constexpr (Typed<Data>) {
      elements_ = data_.data();
      return data_.type() == type ? Status{} : failure<other_shape>;
    } else {
      if (!detail::has_shape(data_, shape)) return failure<other_shape>;
      if constexpr (is_same_dtype) elements_ = detail::dense_address(data_, shape);
      if (is_in_place || elements_ != nullptr || size == 0) return {};
      if constexpr (!can_copy) {
        return failure<not_dense>;
      } else {
        elements_ = copy_;
        return IsWritten ? Status{} : gather();
      }
    }
  }

  [[nodiscard]] std::span<std::byte> bytes() const {
    return {static_cast<std::byte*>(const_cast<void*>(elements_)), size * sizeof(T)};
  }

  /// Hands over what has been written to `bytes()`.
  void close() {
    if constexpr (IsWritten && can_copy)
      if (elements_ == copy_) each([this](i64 i, auto& element) { element = copy_[i]; });
  }

 private:
  Status gather() {
    bool fits = true;
    each([&](i64 i, const Given& value) {
      if constexpr (narrows && std::is_integral_v<T>) fits = fits && std::in_range<T>(value);
      copy_[i] = static_cast<T>(value);
    });
    return fits ? Status{} : failure<too_large>;
  }

  template <class Visit>
  void each(const Visit& visit) {
    if constexpr (Number<std::remove_const_t<Data>>) {
      visit(0, data_);
    } else if constexpr (Matrices<Data>) {
      for_each_element(data_, visit);
    } else {
      for (i64 i = 0; auto&& element : data_) visit(i++, element);
    }
  }

  Data& data_;
  const void* elements_ = nullptr;
  T copy_[can_copy && size > 0 ? size : 1];
};

}  // namespace graphdsl::detail
GRAPHDSL_IEEE_END
