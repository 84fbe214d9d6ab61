#pragma once

// First, because compilers print the chain of includes before each of its errors.
#include <graphdsl/core/refusal.hpp>

// The DSL and `gd::Function`. It needs no xtensor, threads, heap, exceptions or operating system.
#include <graphdsl/dsl.hpp>
#include <graphdsl/function/function.hpp>
