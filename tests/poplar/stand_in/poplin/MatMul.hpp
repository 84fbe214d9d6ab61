#pragma once

#include <poplin/Convolution.hpp>

namespace poplin {

poplar::Tensor matMulGrouped(poplar::Graph& graph, const poplar::Tensor& a, const poplar::Tensor& b,
                             poplar::program::Sequence& steps, const poplar::Type& result,
                             const poplar::DebugContext& = {}, const poplar::OptionFlags& = {},
                             PlanningCache* = nullptr);

}  // namespace poplin
