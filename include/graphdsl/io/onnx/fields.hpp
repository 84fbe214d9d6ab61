#pragma once

#include <cstdint>
#include <graphdsl/core/dtype.hpp>
#include <graphdsl/ir/program.hpp>
#include <optional>
#include <string_view>

// The numbers in onnx.proto that graphdsl reads or writes.
namespace graphdsl::onnx::detail {

namespace ir = graphdsl::detail::ir;
namespace ops = graphdsl::detail::ops;
using namespace graphdsl::detail;

// clang-format off
enum class ModelField : std::uint32_t {
  ir_version = 1, producer_name = 2, graph = 7, opset_import = 8,
  functions = 25,
};
enum class OpsetField : std::uint32_t { domain = 1, version = 2 };
enum class GraphField : std::uint32_t {
  node = 1, name = 2, initializer = 5, input = 11, output = 12, sparse_initializer = 15,
};
enum class FunctionField : std::uint32_t {
  name = 1, input = 4, output = 5, node = 7, opset_import = 9, domain = 10, attribute_proto = 11,
  overload = 13,
};
enum class NodeField : std::uint32_t {
  input = 1, output = 2, name = 3, op_type = 4, attribute = 5, domain = 7, overload = 8,
};
enum class AttributeField : std::uint32_t {
  name = 1, f = 2, i = 3, s = 4, t = 5, g = 6, floats = 7, ints = 8, strings = 9, type = 20,
  ref_attr_name = 21,
};
enum class TensorField : std::uint32_t {
  dims = 1, data_type = 2, segment = 3, float_data = 4, int32_data = 5, int64_data = 7, name = 8,
  raw_data = 9, double_data = 10, external_data = 13, data_location = 14,
};
enum class EntryField : std::uint32_t { key = 1, value = 2 };
enum class ValueInfoField : std::uint32_t { name = 1, type = 2 };
enum class TypeField : std::uint32_t {
  tensor_type = 1, sequence_type = 4, map_type = 5, opaque_type = 7, sparse_tensor_type = 8,
  optional_type = 9,
};
enum class TensorTypeField : std::uint32_t { elem_type = 1, shape = 2 };
enum class ShapeField : std::uint32_t { dim = 1 };
enum class DimensionField : std::uint32_t { dim_value = 1, dim_param = 2 };
// clang-format on

/// The TensorProto.DataType of a dtype.
constexpr int code_of(DType dtype) {
  constexpr int codes[] = {10, 16, 1, 11, 3, 2, 6, 7, 9};
  return codes[static_cast<int>(dtype)];
}

/// Nothing if graphdsl has no such dtype.
constexpr std::optional<DType> dtype_for(i64 code) {
  for (int i = 0; i <= static_cast<int>(DType::boolean); ++i)
    if (code_of(static_cast<DType>(i)) == code) return static_cast<DType>(i);
  return std::nullopt;
}

constexpr std::string_view name_of_code(i64 code) {
  constexpr std::string_view names[] = {
      "undefined",      "float",      "uint8",          "int8",       "uint16",    "int16",
      "int32",          "int64",      "string",         "bool",       "float16",   "double",
      "uint32",         "uint64",     "complex64",      "complex128", "bfloat16",  "float8e4m3fn",
      "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4",      "int4",      "float4e2m1",
      "float8e8m0",     "uint2",      "int2",           "float6e2m3", "float6e3m2"};
  return code >= 0 && code < static_cast<i64>(std::size(names)) ? names[code] : "unknown";
}

}  // namespace graphdsl::onnx::detail
