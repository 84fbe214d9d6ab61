#pragma once

#include <graphdsl/function/variables.hpp>

GRAPHDSL_IEEE_BEGIN
// The outputs of a `Function` that cannot be computed in the caller's buffers.
namespace graphdsl::detail {

/// The bytes of a stream's values in one pass through a program.
constexpr i64 bytes_per_batch(const ir::Program& program, const ir::Stream& stream) {
  return stream.transfers * program.types[stream.type].bytes();
}

/// The room that the outputs before `end` take, with all of their values.
constexpr i64 room_for_outputs(const ir::Program& program, int end) {
  i64 bytes = 0;
  for (int i = 0; i < end; ++i)
    bytes +=
        round_up(bytes_per_batch(program, program.outputs[i]) * program.options.batches_per_run,
                 member_alignment);
  return bytes;
}

/// Copies those values of an output that it keeps.
template <const ir::Program& P, int Output>
void deliver_kept(std::byte* to, const std::byte* values) {
  constexpr ir::Stream stream = P.outputs[Output];
  constexpr TensorType type = P.types[stream.type];
  constexpr i64 count = stream.transfers * P.options.batches_per_run;
  constexpr i64 bytes = type.bytes();
  if constexpr (bytes == 0 || count == 0) {
    return;
  } else if constexpr (stream.keep.kind == Keep::all_values) {
    __builtin_memcpy(to, values, count * bytes);
  } else if constexpr (stream.keep.kind == Keep::last_value) {
    __builtin_memcpy(to, values + (count - 1) * bytes, bytes);
  } else if constexpr (stream.keep.kind == Keep::every_nth) {
    for (i64 i = stream.keep.period - 1; i < count; i += stream.keep.period, to += bytes)
      __builtin_memcpy(to, values + i * bytes, bytes);
  } else {
    using T = ElementOf<type.dtype>;
    using Sum = std::conditional_t<FloatElement<T>, f64, i64>;
    constexpr i64 size = type.shape.size();
    for (i64 element = 0; element < size; ++element) {
      Sum sum = 0;
      for (i64 i = 0; i < count; ++i)
        sum = ops::evaluate<ops::rules::Add>(
            sum, convert<Sum>(reinterpret_cast<const T*>(values)[i * size + element]));
      reinterpret_cast<T*>(to)[element] = convert<T>(sum);
    }
  }
}

}  // namespace graphdsl::detail
GRAPHDSL_IEEE_END
