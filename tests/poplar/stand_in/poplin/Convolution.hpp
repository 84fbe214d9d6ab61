#pragma once

#include <poplar/Graph.hpp>

namespace poplin {

class PlanningCache {};

struct ConvParams {
  ConvParams(poplar::Type type, std::size_t batch, std::vector<std::size_t> field,
             std::vector<std::size_t> kernel, std::size_t inputs_per_group,
             std::size_t outputs_per_group, std::size_t groups);

  struct {
    std::vector<unsigned> paddingLower, paddingUpper;
  } inputTransform;
  struct {
    std::vector<unsigned> dilation;
  } kernelTransform;
  struct {
    std::vector<unsigned> stride;
  } outputTransform;

  /// Those of the forward pass, also after `getGradientParams`.
  struct {
    poplar::Type type;
    std::vector<std::size_t> image, weights;
    bool is_gradient = false;
  } stand_in;
};

poplar::Tensor convolution(poplar::Graph& graph, const poplar::Tensor& x,
                           const poplar::Tensor& weights, const ConvParams& params,
                           bool transposes_and_flips, poplar::program::Sequence& steps,
                           const poplar::DebugContext& = {}, const poplar::OptionFlags& = {},
                           PlanningCache* = nullptr);

poplar::Tensor calculateWeightDeltas(poplar::Graph& graph, const poplar::Tensor& dy,
                                     const poplar::Tensor& x, const ConvParams& params,
                                     poplar::program::Sequence& steps,
                                     const poplar::DebugContext& = {},
                                     const poplar::OptionFlags& = {}, PlanningCache* = nullptr);

}  // namespace poplin
