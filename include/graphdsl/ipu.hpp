#pragma once

// The IPU backend: a tile compiler, a model device, a fit check and reports.
#include <graphdsl/backends/ipu/model.hpp>
#include <graphdsl/backends/ipu/sharding/shard.hpp>
