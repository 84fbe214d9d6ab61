#pragma once

// Every op on AnyTensor. The typed operations include this first, so that argument-dependent
// lookup never leads an op to its own typed wrapper.
#include <graphdsl/ops/arrange.hpp>
#include <graphdsl/ops/losses.hpp>
#include <graphdsl/ops/rules.hpp>
