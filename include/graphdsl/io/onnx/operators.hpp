#pragma once

#include <graphdsl/io/onnx/operators/control.hpp>
#include <graphdsl/io/onnx/operators/elementwise.hpp>
#include <graphdsl/io/onnx/operators/indexing.hpp>
#include <graphdsl/io/onnx/operators/normalize.hpp>
#include <graphdsl/io/onnx/operators/products.hpp>
#include <graphdsl/io/onnx/operators/quantize.hpp>
#include <graphdsl/io/onnx/operators/recurrent.hpp>
#include <graphdsl/io/onnx/operators/resize.hpp>
#include <graphdsl/io/onnx/operators/sequence.hpp>
#include <graphdsl/io/onnx/operators/sources.hpp>

namespace graphdsl::onnx::detail::importing {

/// The standard operators that can be imported, by name.
inline const std::map<std::string_view, const Operator*>& operators() {
  static const auto by_name = [] {
    const std::span<const Operator> families[] = {
        control_operators,   elementwise_operators, indexing_operators, layout_operators,
        normalize_operators, product_operators,     quantize_operators, recurrent_operators,
        reduce_operators,    resize_operators,      sequence_operators, source_operators,
        window_operators};
    std::map<std::string_view, const Operator*> all;
    for (const std::span<const Operator> family : families)
      for (const Operator& rule : family) all.emplace(rule.name, &rule);
    return all;
  }();
  return by_name;
}

}  // namespace graphdsl::onnx::detail::importing
