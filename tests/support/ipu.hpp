#pragma once

#include <graphdsl/backends/ipu/target.hpp>
#include <support/backends.hpp>

namespace graphdsl::testing {

/// A session on the model of any target, with the executor that ipu.cpp has compiled.
AnySession open_on_ipu(const Built& program, const ipu::Target& target,
                       const ipu::Options& options = {});

}  // namespace graphdsl::testing
