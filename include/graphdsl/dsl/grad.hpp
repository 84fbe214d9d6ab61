#pragma once

#include <graphdsl/autodiff/gradients.hpp>
#include <graphdsl/dsl/graph.hpp>

namespace graphdsl {

/// Asks `grad` for zeros, rather than an error, where the loss has no path to a tensor.
inline constexpr struct OrZeros {
} or_zeros;

/// The gradients of the variables that a loss reaches: `values[i]` belongs to `variables[i]`.
struct Gradients {
  Parameters variables;
  ops::Tensors values;

  constexpr int size() const { return values.size(); }
  constexpr bool contains(const AnyVariable& variable) const {
    return variables.indices.find(variable.index) >= 0;
  }

  template <std::derived_from<AnyVariable> V>
  constexpr auto operator[](const V& variable) const {
    const int i = variables.indices.find(variable.index);
    return detail::typed_like<V>(
        i >= 0
            ? values[i]
            : ops::fail(variable, "there is no gradient for the variable '", variable.name(), "'"));
  }
};

namespace detail {

constexpr AnyTensor as_loss(const AnyTensor& loss) { return autodiff::require_loss(loss), loss; }

template <class X>
constexpr AnyTensor gradient_of(const AnyTensor& loss, const X& x, bool zeros_if_absent) {
  constexpr bool is_variable = std::is_base_of_v<AnyVariable, X>;
  AnyTensor found;
  if constexpr (is_variable) {
    found = autodiff::variable_gradients(loss, {x.index})[0];
  } else {
    found = autodiff::loss_gradients(loss, {x})[0];
  }
  if (found.has_value()) return found;
  if (zeros_if_absent) return ops::full(loss.owner(), x.type(), 0);
  if constexpr (is_variable) {
    return autodiff::refuse_gradient(loss, message("variable '", x.name(), "'"),
                                     autodiff::reads_of(loss, {x.index}));
  } else {
    return autodiff::refuse_gradient(loss, autodiff::describe(loss.owner().program, x.node), {x});
  }
}

constexpr Gradients gradients_of(const AnyTensor& loss, const Parameters& parameters) {
  const ops::Tensors found = autodiff::variable_gradients(loss, parameters.indices);
  Gradients gradients;
  gradients.variables.builder = &loss.owner();
  for (int i = 0; i < found.size(); ++i)
    if (found[i].has_value())
      gradients.variables.indices.push(parameters.indices[i]), gradients.values.push(found[i]);
  if (parameters.size() == 0) {
    ops::fail(loss, "grad: there is no trained variable; declare one with g.variable");
  } else if (gradients.size() == 0) {
    autodiff::refuse_gradient(loss,
                              message("variable '", parameters[0].name(), "', or of any other,"),
                              autodiff::reads_of(loss, parameters.indices));
  }
  return gradients;
}

}  // namespace detail

/// The gradient of a scalar by a tensor or a variable. No path from one to the other is an error.
template <TensorLike Loss, TensorLike X>
constexpr auto grad(const Loss& loss, const X& x, Site site = {}) {
  const detail::CallSite call{loss.owner(), site};
  return detail::typed_like<X>(
      detail::gradient_of(detail::apply<detail::as_loss>(site, loss), x, false));
}

template <TensorLike Loss, TensorLike X>
constexpr auto grad(const Loss& loss, const X& x, OrZeros, Site site = {}) {
  const detail::CallSite call{loss.owner(), site};
  return detail::typed_like<X>(
      detail::gradient_of(detail::apply<detail::as_loss>(site, loss), x, true));
}

/// The gradients of those of `parameters` that the loss reaches, from one backward pass.
template <TensorLike Loss>
constexpr auto grad(const Loss& loss, const Parameters& parameters, Site site = {}) {
  const detail::CallSite call{loss.owner(), site};
  return detail::gradients_of(detail::apply<detail::as_loss>(site, loss), parameters);
}

}  // namespace graphdsl
