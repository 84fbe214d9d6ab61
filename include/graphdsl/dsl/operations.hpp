#pragma once

// Every typed operation.
#include <graphdsl/dsl/elementwise.hpp>
#include <graphdsl/dsl/layout.hpp>
#include <graphdsl/dsl/losses.hpp>
#include <graphdsl/dsl/matmul.hpp>
#include <graphdsl/dsl/reduce.hpp>
