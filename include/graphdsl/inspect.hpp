#pragma once

// Listings of a program, its profile, and the search for a NaN.
#include <graphdsl/backends/cpu/debugger.hpp>
#include <graphdsl/backends/cpu/profiler.hpp>
#include <graphdsl/runtime/listing.hpp>
