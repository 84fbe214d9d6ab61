#pragma once

#include <poplar/Graph.hpp>

namespace popops {

void addCodelets(poplar::Graph& graph);

}  // namespace popops
