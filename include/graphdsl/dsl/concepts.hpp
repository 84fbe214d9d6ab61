#pragma once

#include <graphdsl/dsl/expr.hpp>
#include <graphdsl/ops/all.hpp>

// Concepts for users' own templates. Each holds for tensors, expressions and variables alike.
namespace graphdsl {

template <class X, class T, i64... Dims>
concept TensorOf = TypedTensor<X> && std::same_as<TensorFor<X>, Tensor<T, Dims...>>;

template <class X, class T>
concept HasDType = TypedTensor<X> && std::same_as<typename TensorFor<X>::element_type, T>;

template <class X, int Rank>
concept HasRank = TypedTensor<X> && (TensorFor<X>::rank() == Rank);

template <class X>
concept FloatTensor = TypedTensor<X> && FloatElement<typename TensorFor<X>::element_type>;

template <class X>
concept IntegerTensor = TypedTensor<X> && IntegerElement<typename TensorFor<X>::element_type>;

template <class A, class B>
concept SameDType = TypedTensor<B> && HasDType<A, typename TensorFor<B>::element_type>;

/// Element-wise ops take the two: they have one dtype, and shapes that broadcast.
template <class A, class B>
concept Broadcastable = TypedTensor<A> && TypedTensor<B> &&
                        detail::Accepts<detail::Operation<detail::ops::equal>, A, B>;

/// `matmul` takes the two.
template <class A, class B>
concept Multipliable =
    TypedTensor<A> && TypedTensor<B> && detail::Accepts<detail::Operation<ops::matmul>, A, B>;

}  // namespace graphdsl
