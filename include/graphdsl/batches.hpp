#pragma once

// `gd::batches`. It is apart from graphdsl.hpp because range-v3 is slow to compile.
#include <graphdsl/runtime/batches.hpp>
