#pragma once

#include <poplar/Graph.hpp>

namespace poputil {

void mapTensorLinearlyWithOffset(poplar::Graph& graph, const poplar::Tensor& x,
                                 unsigned first_tile);

}  // namespace poputil
