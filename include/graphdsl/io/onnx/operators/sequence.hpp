#pragma once

#include <graphdsl/io/onnx/operators/layout.hpp>

// Sequences exist only while a model is imported, so their lengths and positions are fixed at load.
namespace graphdsl::onnx::detail::importing {

/// The position in input `i`, among `count` places of the sequence; the last if it is left out.
inline i64 position_in(const Call& c, int i, i64 count) {
  const i64 given = c.has(i) ? c.known_value<i64>(i) : count - 1;
  const i64 position = given < 0 ? given + std::ssize(c.sequence(0)) : given;
  if (position < 0 || position >= count) {
    reject("position {} is not within a sequence of {}", given, c.sequence(0).size());
  }
  return position;
}

inline AnyTensor sequence_at(const Call& c) {
  return c.sequence(0)[position_in(c, 1, std::ssize(c.sequence(0)))];
}

inline Items sequence_construct(const Call& c) {
  Sequence list;
  for (int i = 0; i < c.count(); ++i) list.push_back(c[i]);
  return {Item{list}};
}

inline Items sequence_insert(const Call& c) {
  Sequence list = c.sequence(0);
  list.insert(list.begin() + position_in(c, 2, std::ssize(list) + 1), c[1]);
  return {Item{list}};
}

inline Items sequence_erase(const Call& c) {
  Sequence list = c.sequence(0);
  list.erase(list.begin() + position_in(c, 1, std::ssize(list)));
  return {Item{list}};
}

inline AnyTensor sequence_length(const Call& c) {
  return c.constant({}, Integers{std::ssize(c.sequence(0))});
}

inline Items split_to_sequence(const Call& c) {
  const int axis = c.axis(0);
  if (c.has(1) && c[1].rank() > 0) return {Item{pieces(c[0], axis, c.known_values<i64>(1))}};
  const i64 length = c.has(1) ? bounded(c.known_value<i64>(1)) : 1;
  if (length < 1) reject("the length of a part must be positive");
  const i64 extent = c[0].size(axis);
  Sequence parts = pieces(c[0], axis, even_lengths(extent, length, (extent + length - 1) / length));
  if (!c.has(1) && !c.flag("keepdims", true)) {
    for (AnyTensor& part : parts) part = ops::squeeze(part, axis);
  }
  return {Item{parts}};
}

inline AnyTensor concat_from_sequence(const Call& c) {
  return join(c.sequence(0), c.integer("axis"), c.flag("new_axis"));
}

inline constexpr Operator sequence_operators[] = {
    {"ConcatFromSequence", concat_from_sequence, "axis new_axis"},
    {"SequenceAt", sequence_at},
    {"SequenceConstruct", sequence_construct},
    {"SequenceEmpty", sequence_construct, "dtype"},
    {"SequenceErase", sequence_erase},
    {"SequenceInsert", sequence_insert},
    {"SequenceLength", sequence_length},
    {"SplitToSequence", split_to_sequence, "axis keepdims"},
};

}  // namespace graphdsl::onnx::detail::importing
