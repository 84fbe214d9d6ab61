#pragma once

#include <doctest/doctest.h>

#include <graphdsl/runtime/host_tensor.hpp>

namespace graphdsl::testing {

/// The tensors of tests/data/NAME.safetensors. Tests run in the project's root.
NamedTensors golden(const std::string& name);

/// The default is that of the scenarios.
struct Tolerance {
  f64 relative = 1e-4;
  f64 absolute = 1e-6;
};

/// True, or false with the reason, which doctest prints.
struct Verdict {
  std::string fault;

  explicit operator bool() const { return fault.empty(); }
  friend doctest::String toString(const Verdict& verdict) { return verdict.fault.c_str(); }
};

/// Whether shapes are equal and all elements are close. Dtypes may differ. NaN matches NaN alone.
Verdict matches(const HostTensor& actual, const HostTensor& expected, Tolerance tolerance = {});

/// Element `index` along the first axis.
HostTensor row(const HostTensor& tensor, i64 index);

}  // namespace graphdsl::testing
