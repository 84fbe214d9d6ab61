#pragma once

#include <poplar/Graph.hpp>

namespace popops {

enum class Operation { ADD, MUL, MIN, MAX, LOGICAL_AND, LOGICAL_OR };

struct ReduceParams {
  Operation op;
};

poplar::Tensor reduce(poplar::Graph& graph, const poplar::Tensor& x,
                      const std::vector<std::size_t>& axes, ReduceParams params,
                      poplar::program::Sequence& steps, const poplar::DebugContext& = {});

}  // namespace popops
