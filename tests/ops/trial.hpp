#pragma once

#include <cmath>
#include <graphdsl/dsl/grad.hpp>
#include <graphdsl/dsl/operations.hpp>
#include <ops/cases.hpp>
#include <support/backends.hpp>
#include <support/golden.hpp>

// Turns a case and its data into a program.
namespace graphdsl::testing {

/// The tensors whose names start with `prefix`, without it.
inline NamedTensors under(const NamedTensors& tensors, const std::string& prefix) {
  NamedTensors found;
  for (auto it = tensors.lower_bound(prefix); it != tensors.end() && it->first.starts_with(prefix);
       ++it)
    found.emplace(it->first.substr(prefix.size()), it->second);
  return found;
}

inline HostTensor floats_as(const HostTensor& x, DType dtype) {
  return is_float(x.dtype()) ? x.to(dtype) : x;
}

/// Element i is cos(phase + 0.7 i^2), which has no period for rows to share.
inline HostTensor wave(const TensorType& type, f64 phase = 1) {
  HostTensor x{type};
  for (i64 i = 0; i < x.size(); ++i) x.set(i, std::cos(phase + 0.7 * static_cast<f64>(i * i)));
  return x;
}

/// "0", "1", ... and "dy", which weighs the result if that is a float.
inline NamedTensors inputs_of(const NamedTensors& data, DType dtype) {
  NamedTensors inputs;
  for (std::string name = "0"; data.contains(name); ++name[0])
    inputs[name] = floats_as(data.at(name), dtype);
  const HostTensor& y = data.at("y");
  if (is_float(y.dtype())) inputs["dy"] = wave({dtype, y.shape()});
  return inputs;
}

inline Arguments arguments_of(const Graph& g, const NamedTensors& inputs) {
  Arguments arguments{{}, g};
  for (const auto& [name, x] : inputs)
    if (name != "dy") arguments.push_back(g.input(name, x.type()));
  return arguments;
}

/// Outputs "y", and "grad.NAME" of sum(y * dy) for each float input and trained variable.
inline Built with_gradients(const Case& each, const NamedTensors& inputs) {
  return build([&](Graph& g) {
    const Arguments arguments = arguments_of(g, inputs);
    const AnyTensor y = each.write(arguments);
    g.output("y", y);
    if (!inputs.contains("dy")) return;
    const AnyTensor loss = sum(y * g.input("dy", y.type()));
    for (std::size_t i = 0; i < arguments.size(); ++i)
      if (is_float(arguments[i].dtype()))
        (g / "grad").output(std::to_string(i), grad(loss, arguments[i], or_zeros));
    const Parameters trained = g.parameters();
    for (int i = 0; i < trained.size(); ++i)
      (g / "grad").output(std::string{trained[i].name()}, grad(loss, trained[i]));
  });
}

/// "y" and the gradients.
inline NamedTensors results_of(const NamedTensors& data) {
  NamedTensors results = data;
  std::erase_if(results,
                [](const auto& x) { return x.first != "y" && !x.first.starts_with("grad."); });
  return results;
}

}  // namespace graphdsl::testing
