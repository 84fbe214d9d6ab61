#pragma once

#include <poplar/Graph.hpp>

namespace popops {

/// What a plan was made for.
struct SlicePlan {
  poplar::Type type;
  std::vector<std::size_t> table;
  bool slices;
  bool updates;
};

namespace embedding {
SlicePlan plan(const poplar::Graph& graph, const poplar::Type& type, std::size_t rows,
               std::size_t columns, const std::vector<std::size_t>& lookups,
               const poplar::OptionFlags& options);
}

poplar::Tensor createSliceableTensor(poplar::Graph& graph, const poplar::Type& type,
                                     const std::vector<std::size_t>& shape,
                                     const std::vector<std::size_t>& axes,
                                     const std::vector<std::size_t>& sizes, const SlicePlan& plan,
                                     const poplar::OptionFlags&, const poplar::DebugContext& = {});

poplar::Tensor multiSlice(poplar::Graph& graph, const poplar::Tensor& table,
                          const poplar::Tensor& offsets, const std::vector<std::size_t>& axes,
                          const std::vector<std::size_t>& sizes, poplar::program::Sequence& steps,
                          const SlicePlan& plan, const poplar::OptionFlags&,
                          const poplar::DebugContext& = {});

void multiUpdateAdd(poplar::Graph& graph, const poplar::Tensor& table, const poplar::Tensor& rows,
                    const poplar::Tensor& offsets, const poplar::Tensor& scale,
                    const std::vector<std::size_t>& axes, const std::vector<std::size_t>& sizes,
                    poplar::program::Sequence& steps, const SlicePlan& plan,
                    const poplar::OptionFlags&, const poplar::DebugContext& = {});

poplar::Tensor dynamicSlice(poplar::Graph& graph, const poplar::Tensor& x,
                            const poplar::Tensor& offset, const std::vector<std::size_t>& axes,
                            const std::vector<std::size_t>& sizes, poplar::program::Sequence& steps,
                            const poplar::DebugContext& = {});

void dynamicUpdate(poplar::Graph& graph, const poplar::Tensor& x, const poplar::Tensor& values,
                   const poplar::Tensor& offset, const std::vector<std::size_t>& axes,
                   const std::vector<std::size_t>& sizes, poplar::program::Sequence& steps,
                   const poplar::DebugContext& = {});

}  // namespace popops
