#pragma once

#include <graphdsl/session.hpp>

/// Fits y = w x + b to eight points in each run, and gives the loss.
graphdsl::AnySession open_regression();
