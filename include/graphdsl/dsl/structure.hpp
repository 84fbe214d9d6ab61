#pragma once

#include <array>
#include <graphdsl/dsl/expr.hpp>
#include <tuple>
#include <utility>

// Loops, subgraphs and derivatives take and give one tensor, or several in a structure: tuples,
// pairs and arrays, nested at will, or an ops::Tensors, whose length is a value.
namespace graphdsl {
namespace detail {

template <class X>
inline constexpr bool is_structure = TensorLike<X> || std::is_same_v<X, ops::Tensors>;
template <class... Parts>
inline constexpr bool is_structure<std::tuple<Parts...>> =
    (is_structure<std::remove_cvref_t<Parts>> && ...);  // NOLINT(misc-redundant-expression)
template <class First, class Second>
inline constexpr bool is_structure<std::pair<First, Second>> =
    is_structure<std::tuple<First, Second>>;
template <class Part, std::size_t Count>
inline constexpr bool is_structure<std::array<Part, Count>> = is_structure<Part>;

}  // namespace detail

/// A tensor or a variable, or a tuple, pair or array of such structures.
template <class X>
concept TensorStructure = detail::is_structure<std::remove_cvref_t<X>>;

namespace detail {

template <class... Old, class... Parts>
constexpr auto regroup(const std::tuple<Old...>&, const std::tuple<Parts...>& parts) {
  return parts;
}
template <class A, class B, class First, class Second>
constexpr auto regroup(const std::pair<A, B>&, const std::tuple<First, Second>& parts) {
  return std::pair<First, Second>{std::get<0>(parts), std::get<1>(parts)};
}
template <class Old, std::size_t Count, class First, class... Rest>
constexpr auto regroup(const std::array<Old, Count>&, const std::tuple<First, Rest...>& parts) {
  return std::apply([](const auto&... each) { return std::array<First, Count>{each...}; }, parts);
}

/// The same structure, with `fn(tensor)` for each tensor, from first to last.
template <class X, class Fn>
constexpr auto map_tensors(const X& x, const Fn& fn) {
  if constexpr (TensorLike<X>) {
    return fn(x);
  } else if constexpr (std::is_same_v<X, ops::Tensors>) {
    ops::Tensors mapped;
    for (const AnyTensor& each : x) mapped.push(fn(each));
    return mapped;
  } else {
    const auto map_parts = [&](const auto&... parts) {
      // Braces evaluate their elements in order.
      return std::tuple<decltype(detail::map_tensors(parts, fn))...>{
          detail::map_tensors(parts, fn)...};
    };
    return regroup(x, std::apply(map_parts, x));
  }
}

/// The tensors of a structure. Variables are read.
template <class X>
constexpr ops::Tensors tensors_in(const X& x) {
  ops::Tensors tensors;
  map_tensors(x, [&](const auto& each) { return tensors[tensors.push(AnyTensor(each))]; });
  return tensors;
}

constexpr ir::Builder& builder_in(const ops::Tensors& tensors, const char* if_none) {
  if (tensors.empty()) raise<GraphError>(if_none);
  return tensors[0].owner();
}

/// Puts a flat list back into structures, from first to last.
struct Unflattener {
  ops::Tensors tensors;
  int next = 0;

  template <class Like>
  constexpr auto like(const Like& structure) {
    return map_tensors(structure,
                       [&]<class X>(const X&) { return typed_like<X>(tensors[next++]); });
  }
};

/// `fn(arguments...)`, with an empty structure for a function that returns nothing.
template <class Fn, class... Arguments>
constexpr auto traced(Fn& fn, Arguments&&... arguments) {
  using Result = decltype(fn(arguments...));
  static_assert(std::is_void_v<Result> || TensorStructure<Result>,
                "graphdsl: this function must return tensors: one, or a tuple, pair or array");
  if constexpr (TensorStructure<Result>) {
    return fn(arguments...);
  } else {
    static_cast<void>(fn(arguments...));
    return std::tuple<>{};
  }
}

/// A compile-time rule from tensor types to one type, applied to typed tensors only.
template <auto Rule, class... Xs>
struct Retyping {
  static constexpr Inferred outcome{Rule(Xs::type()...), {}};
};

/// `x`, typed as `Rule` says from the types of `Xs` if they are all typed.
template <auto Rule, class... Xs>
constexpr auto typed_by(const AnyTensor& x) {
  if constexpr (any_is<InvalidTensor, Xs...>) {
    return InvalidTensor{x.owner()};
  } else if constexpr (any_is<AnyTensor, Xs...>) {
    return x;
  } else {
    return ResultOf<Retyping<Rule, Erased<Xs>...>>{Trusted{}, x};
  }
}

}  // namespace detail
}  // namespace graphdsl
