#pragma once

#include <algorithm>
#include <graphdsl/backends/cpu/serial/indexing.hpp>

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu::detail {

/// An integer that sorts as the element does: both zeros are equal, and every NaN is the greatest.
template <class T>
i64 sort_key(const T& x) {
  if constexpr (std::is_integral_v<T>) {
    return x;
  } else {
    using Signed = std::conditional_t<sizeof(T) == 4, i32, i64>;
    const auto magnitude = static_cast<i64>(graphdsl::detail::magnitude_bits(x) >> 1);
    const i64 sign = __builtin_bit_cast(Signed, x) < 0 ? -1 : 0;
    return graphdsl::detail::is_nan(x) ? std::numeric_limits<i64>::max()
                                       : (magnitude ^ sign) - sign;
  }
}

/// Finds the first `count` elements of one line, in time linear in the line if they are few.
/// Candidates gather in a buffer. Each time it fills, the best `count` are kept, and from then on
/// an element must beat the worst of those, which few do.
template <class Key = i64>
struct LineSorter {
  /// A key and its position, which settles ties.
  using Candidate = std::pair<Key, Index>;

  AroundAxis axes;
  Index count;
  Key flip;  ///< All ones reverses the order of keys.
  Index capacity = least(axes.extent, 4 * count + 64);

  constexpr LineSorter(const ir::Program& program, ir::NodeId id)
      : axes{program, id, program.shape(program.operand(id, 0))},
        count{program.attributes<ir::Ranking>(id).count},
        flip{-program.attributes<ir::Ranking>(id).descending} {}

  template <class T>
  void run(const std::byte* operand, i64* result, Index line, Candidate* candidates) const {
    const Index before = line / axes.inner * axes.inner;
    const Index after = line % axes.inner;
    const T* const x = reinterpret_cast<const T*>(operand) + before * axes.extent + after;
    i64* const indices = result + before * count + after;
    const Index stride = axes.inner;
    const Key reversal = flip;
    Index held = capacity;
    for (Index i = 0; i < held; ++i) candidates[i] = {sort_key(x[i * stride]) ^ reversal, i};
    for (Index i = held, end = axes.extent; i < end;) {
      const Key to_beat = keep_best(candidates, held);
      for (held = count; i < end; ++i) {
        const Key key = sort_key(x[i * stride]) ^ reversal;
        if (key >= to_beat) [[likely]]
          continue;
        if (held == capacity) break;
        candidates[held++] = {key, i};
      }
    }
    if (held > count) keep_best(candidates, held);
    std::sort(candidates, candidates + count);
    for (Index i = 0; i < count; ++i) indices[i * stride] = candidates[i].second;
  }

 private:
  /// Moves the best to the front, and gives the worst key among them.
  Key keep_best(Candidate* candidates, Index held) const {
    std::nth_element(candidates, candidates + count - 1, candidates + held);
    return candidates[count - 1].first;
  }
};

}  // namespace graphdsl::cpu::detail
GRAPHDSL_IEEE_END
