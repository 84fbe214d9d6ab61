// Written by graphdsl::io::write_header.
#pragma once

#include <graphdsl/function/weight.hpp>

// clang-format off
// NOLINTBEGIN
alignas(16) inline constexpr graphdsl::f32 trained_line_0[2] = {
  0.5F, -1.0F,
};
alignas(16) inline constexpr graphdsl::f32 trained_line_1[4] = {
  1.0F, 2.0F, 3.0F, 4.0F,
};
alignas(16) inline constexpr graphdsl::f32 trained_line_2[6] = {
  0.1F, -0.0F, 1e+20F, 1e-45F, std::bit_cast<graphdsl::f32>(std::uint32_t{0xff800000}),
  std::bit_cast<graphdsl::f32>(std::uint32_t{0x7fc00000}),
};
alignas(16) inline constexpr bool trained_line_3[1] = {
  true,
};
alignas(16) inline constexpr graphdsl::i8 trained_line_4[1] = {
};
alignas(16) inline constexpr graphdsl::f16 trained_line_5[1] = {
  graphdsl::f16::from_bits(0x2e66),
};
alignas(16) inline constexpr graphdsl::f64 trained_line_6[2] = {
  0.3333333333333333, 1e+300,
};
alignas(16) inline constexpr graphdsl::i64 trained_line_7[1] = {
  INT64_MIN,
};
alignas(16) inline constexpr graphdsl::i8 trained_line_8[2] = {
  -128, 65,
};
inline constexpr graphdsl::Weight trained_line[] = {
  {"line.bias", {graphdsl::DType::f32, {2}}, trained_line_0},
  {"line.weight", {graphdsl::DType::f32, {2, 2}}, trained_line_1},
  {"odd \042\077\134\012\303\251", {graphdsl::DType::f32, {6}}, trained_line_2},
  {"other.bool", {graphdsl::DType::boolean, {}}, trained_line_3},
  {"other.empty", {graphdsl::DType::i8, {0, 3}}, trained_line_4},
  {"other.f16", {graphdsl::DType::f16, {1}}, trained_line_5},
  {"other.f64", {graphdsl::DType::f64, {2}}, trained_line_6},
  {"other.i64", {graphdsl::DType::i64, {1}}, trained_line_7},
  {"other.i8", {graphdsl::DType::i8, {2}}, trained_line_8},
};
// NOLINTEND
// clang-format on
