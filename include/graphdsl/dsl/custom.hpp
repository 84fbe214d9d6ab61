#pragma once

#include <graphdsl/dsl/structure.hpp>
#include <graphdsl/ops/structure/control_flow.hpp>
#include <graphdsl/ops/structure/custom.hpp>
#include <span>

// Extension from outside the library: a gradient of one's own, and an op of one's own.
namespace graphdsl {

/// What a custom op's shape rule gives: the type of the result, or why it refuses the operands.
struct TypeOrRefusal {
  TensorType type;
  const char* refusal = nullptr;

  constexpr TypeOrRefusal(const TensorType& result) : type{result} {}
  constexpr TypeOrRefusal(const char* why) : refusal{why} {}
};

namespace detail {

/// The dense row-major memory of a tensor, as a custom kernel sees it.
template <bool Writable>
class KernelTensor {
 public:
  explicit KernelTensor(const ir::Buffer& buffer) : buffer_{buffer} {}

  DType dtype() const { return buffer_.type.dtype; }
  const Shape& shape() const { return buffer_.type.shape; }

  /// The elements, which must be of type T.
  template <Element T>
  auto values() const {
    if (dtype() != dtype_of<T>) {
      raise<DataError>(message("a custom kernel takes ", buffer_.type, " for ", dtype_of<T>));
    }
    using Seen = std::conditional_t<Writable, T, const T>;
    return std::span{static_cast<Seen*>(buffer_.data), static_cast<std::size_t>(shape().size())};
  }

 private:
  ir::Buffer buffer_;
};

}  // namespace detail

using KernelInput = detail::KernelTensor<false>;
/// Its elements start undefined, and it overlaps no input.
using KernelOutput = detail::KernelTensor<true>;

namespace detail {

/// Checks what a user's gradient returned against the operands, from `first` on.
constexpr ops::Tensors accepted_gradients(const ops::Joint& joint, int first,
                                          const ops::Tensors& given) {
  const char* name = ops::extension_at(joint.builder.program, joint.id).name;
  if (first + given.size() != joint.operand_count()) {
    ops::fail(joint.operand(0), name, ": there must be one gradient for each of the ",
              joint.operand_count() - first, " arguments, but there are ", given.size());
    return {};
  }
  ops::Tensors gradients(first, {});
  for (const AnyTensor& dx : given) {
    const int i = gradients.push(dx);
    if (!dx.has_value()) continue;
    ops::require_same_types(joint.builder,
                            message(name, ": argument ", i - first, " and its gradient"),
                            {joint.operand(i).type()}, {dx});
  }
  return gradients;
}

/// Calls `Rule::gradient(dys..., ys..., arguments...)`. Each argument is new, so that the rule may
/// itself differentiate by one.
template <class Rule, int First, int Results, int Arguments>
constexpr ops::Tensors run_gradient(const ops::Joint& joint) {
  std::array<AnyTensor, 2 * Results + Arguments> all;
  for (int i = 0; i < Results; ++i) {
    all[i] = joint.dy_or_zeros(i);
    all[Results + i] = joint.result(i);
  }
  for (int i = 0; i < Arguments; ++i)
    all[2 * Results + i] = ops::identity(joint.operand(First + i));
  const auto gradient = [](const auto&... each) { return Rule::gradient(each...); };
  return accepted_gradients(joint, First, tensors_in(std::apply(gradient, std::as_const(all))));
}

/// Checks what a user's forward rule returned against the results.
constexpr ops::Tensors accepted_tangents(const ops::Forward& node, const ops::Tensors& given) {
  const char* name = ops::extension_at(node.builder.program, node.id).name;
  if (given.size() != node.result_count()) {
    ops::fail(node.operand(0), name, ": jvp must give one tensor for each of the ",
              node.result_count(), " results, but gives ", given.size());
    return {};
  }
  for (int i = 0; i < given.size(); ++i) {
    if (!given[i].has_value()) continue;
    ops::require_same_types(node.builder, message(name, ": result ", i, " and its jvp"),
                            {node.result(i).type()}, {given[i]});
  }
  return given;
}

/// Calls `Rule::jvp(dxs..., ys..., arguments...)`, with new arguments as for a gradient.
template <class Rule, int First, int Results, int Arguments>
constexpr ops::Tensors run_jvp(const ops::Forward& node) {
  std::array<AnyTensor, 2 * Arguments + Results> all;
  for (int i = 0; i < Arguments; ++i) {
    all[i] = node.dx_or_zeros(First + i);
    all[Arguments + Results + i] = ops::identity(node.operand(First + i));
  }
  for (int i = 0; i < Results; ++i) all[Arguments + i] = node.result(i);
  const auto jvp = [](const auto&... each) { return Rule::jvp(each...); };
  return accepted_tangents(node, tensors_in(std::apply(jvp, std::as_const(all))));
}

/// `Op` of the user's, on as many operands as `Each` counts.
template <class Op, class Operands>
struct UserOp;

template <class Op, std::size_t... Each>
struct UserOp<Op, std::index_sequence<Each...>> {
  template <std::size_t>
  using Type = TensorType;
  using Inferred = decltype(Op::infer(Type<Each>{}...));

  static constexpr bool has_several = !std::is_convertible_v<Inferred, TypeOrRefusal>;
  using Results = std::conditional_t<has_several, Inferred, std::array<TypeOrRefusal, 1>>;
  static constexpr int count = std::tuple_size_v<Results>;
  using Counting = std::make_integer_sequence<int, count>;

  static constexpr Results infer(const Type<Each>&... xs) { return {Op::infer(xs...)}; }

  static void run(const ir::Buffer* operands, int, const ir::Buffer& first) {
    [&]<int... Result>(std::integer_sequence<int, Result...>) {
      Op::kernel(KernelOutput{(&first)[Result]}..., KernelInput{operands[Each]}...);
    }(Counting{});
  }

  template <int Kept>
  static void run_for_one(const ir::Buffer* operands, int operand_count, const ir::Buffer& kept) {
    const Results types = infer(operands[Each].type...);
    Vec<i64, i64> spare[count];
    ir::Buffer results[count];
    for (int i = 0; i < count; ++i) {
      const TensorType type = TypeOrRefusal{types[i]}.type;
      if (i != Kept) spare[i].resize(ceil_div(type.bytes(), sizeof(i64)));
      results[i] = {i == Kept ? kept.data : spare[i].data(), type};
    }
    run(operands, operand_count, results[0]);
  }

  template <int Kept>
  static constexpr ir::Extension projection{Op::name, run_for_one<Kept>, nullptr};

  template <int... Result>
  static constexpr const ir::Extension* projections[count] = {&projection<Result>...};

  template <int... Result>
  static constexpr ir::Extension extension_for(std::integer_sequence<int, Result...>) {
    ir::Extension made{Op::name, run, nullptr};
    if constexpr (requires { &Op::gradient; })
      made.gradient = run_gradient<Op, 0, count, sizeof...(Each)>;
    if constexpr (requires { &Op::jvp; }) made.jvp = run_jvp<Op, 0, count, sizeof...(Each)>;
    if constexpr (has_several) made.projections = projections<Result...>;
    return made;
  }
};

template <class User>
inline constexpr ir::Extension extension_of = User::extension_for(typename User::Counting{});

/// The types of the results, or none if the op refuses its operands.
template <class User, class... Xs>
constexpr ops::Types inferred_types(const Xs&... xs) {
  const ops::Tensors operands{xs...};
  if (operands[0].owner().failed()) return {};
  ops::Types types;
  for (const auto& each : User::infer(xs.type()...)) {
    const TypeOrRefusal inferred = each;
    if (inferred.refusal != nullptr) {
      ops::fail(operands[0], extension_of<User>.name, ": ", inferred.refusal, ", but got ",
                ops::listed(ops::types_of(operands)));
      return {};
    }
    types.push(inferred.type);
  }
  return types;
}

template <class User, class... Xs>
constexpr auto record_custom(const Xs&... xs) {
  const ops::Types types = inferred_types<User>(xs...);
  const AnyTensor failed{builder_of(xs...), 0};
  if constexpr (User::has_several) {
    if (types.empty()) return ops::Tensors(User::count, failed);
    return ops::add_custom_several(extension_of<User>, types, {xs...});
  } else {
    return types.empty() ? failed : ops::add_custom(extension_of<User>, types[0], {xs...});
  }
}

/// Stands for a forward rule that was left out.
struct NoJvp {};

template <class Gradient, class Jvp>
struct CustomRules {
  template <class... Tensors>
  static constexpr auto gradient(const Tensors&... tensors) {
    return Gradient{}(tensors...);
  }
  template <class... Tensors>
  static constexpr auto jvp(const Tensors&... tensors) {
    return Jvp{}(tensors...);
  }

  template <int Arguments>
  static constexpr ir::Extension extension() {
    ir::Extension made{"custom_gradient", nullptr, run_gradient<CustomRules, 1, 1, Arguments>};
    if constexpr (!std::is_same_v<Jvp, NoJvp>) made.jvp = run_jvp<CustomRules, 1, 1, Arguments>;
    return made;
  }
};

template <class Rules, int Arguments>
inline constexpr ir::Extension gradient_extension = Rules::template extension<Arguments>();

template <class Function, class Rules>
struct WithGradient {
  template <TensorLike... Xs>
  constexpr auto operator()(const Xs&... arguments) const {
    return call(typed_like<Xs>(AnyTensor(arguments))...);
  }

 private:
  template <class... Xs>
  static constexpr auto call(const Xs&... xs) {
    const auto y = Function{}(xs...);
    const AnyTensor value = ops::detach(y);
    return typed_like<decltype(y)>(
        ops::add_custom(gradient_extension<Rules, sizeof...(Xs)>, value.type(), {value, xs...}));
  }
};

template <class Fn>
concept Stateless = std::is_empty_v<Fn> && std::is_default_constructible_v<Fn>;

}  // namespace detail

/// Applies an op of the user's. `Op` has these static members:
///
///     constexpr const char* name
///     constexpr TypeOrRefusal infer(TensorType... xs)
///     void kernel(KernelOutput y, KernelInput... xs)
///     constexpr auto gradient(AnyTensor dy, AnyTensor y, AnyTensor... xs)  // optional
///     constexpr auto jvp(AnyTensor... dxs, AnyTensor y, AnyTensor... xs)   // optional
///
/// For several results, `infer` gives a std::array, the others take one `y` and `dy` for each, and
/// the call gives a tuple.
///
/// The kernel must be a function of its inputs alone: passes may share, repeat or drop its runs.
template <class Op, TensorLike X, TensorLike... Xs>
constexpr auto custom(X&& x, Xs&&... xs) {
  using User = detail::UserOp<Op, std::index_sequence_for<X, Xs...>>;
  constexpr auto record = detail::record_custom<User, AnyTensor, detail::Passed<Xs>...>;
  if constexpr (User::has_several) {
    return detail::apply_several<User::count, TypedTensor<X>, record>(detail::no_site, x, xs...);
  } else {
    return detail::apply<TypedTensor<X>, record>(detail::no_site, static_cast<X&&>(x),
                                                 static_cast<Xs&&>(xs)...);
  }
}

/// `function(xs...)`, differentiated by `gradient(dy, y, xs...)`. That takes AnyTensor, and gives a
/// tensor for one argument or a tuple for several, with `AnyTensor{}` for one that has no gradient.
/// Forward mode takes `jvp(dxs..., y, xs...)`, or without one the transpose of `gradient`.
template <class Function, class Gradient, class Jvp = detail::NoJvp>
constexpr auto custom_gradient(const Function&, const Gradient&, const Jvp& = {}) {
  static_assert(
      detail::Stateless<Function> && detail::Stateless<Gradient> && detail::Stateless<Jvp>,
      "graphdsl: custom_gradient takes lambdas with no captures, since a captured tensor "
      "would get no gradient. Pass it as an argument.");
  return detail::WithGradient<Function, detail::CustomRules<Gradient, Jvp>>{};
}

}  // namespace graphdsl
