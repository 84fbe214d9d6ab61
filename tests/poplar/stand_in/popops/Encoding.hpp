#pragma once

#include <poplar/Graph.hpp>

namespace popops {

void iota(poplar::Graph& graph, const poplar::Tensor& y, int start,
          poplar::program::Sequence& steps, const poplar::DebugContext& = {});

}  // namespace popops
