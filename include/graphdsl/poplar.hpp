#pragma once

// The executor for real IPUs. It was written for Poplar SDK 3.x and has never been run against it.
#if __has_include(<poplar/Engine.hpp>)
#include <graphdsl/backends/poplar/executor.hpp>
#else
#error \
    "graphdsl: <graphdsl/poplar.hpp> needs Graphcore's Poplar SDK 3.x, and <poplar/Engine.hpp> was not found. Source the SDK's enable script, or use gd::ipu::Model from <graphdsl/ipu.hpp>, which needs no SDK."
#endif
