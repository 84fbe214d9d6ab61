#pragma once

// Every layer.
#include <graphdsl/nn/linear.hpp>
