#pragma once

#include <algorithm>
#include <compare>
#include <cstdlib>
#include <vector>

#include <graphdsl/backends/ipu/mapping.hpp>
#include <graphdsl/backends/ipu/view.hpp>

GRAPHDSL_IEEE_BEGIN
// Plans exchanges. A target box is filled by runs, each a stretch of elements that one source part
// holds at one stride. The estimates and the device follow the same runs, so what is charged for is
// what moves.
namespace graphdsl::ipu::detail {

/// The positions start, start + step, ... along one axis of an exchange's destination.
struct Window {
  std::size_t axis = 0;
  i64 start = 0;
  i64 count = -1;  ///< Negative: the whole destination.
  i64 step = 1;

  friend auto operator<=>(const Window&, const Window&) = default;
};

/// Elements that travel together from one part to another. Offsets count elements within a part.
struct Run {
  i32 source_part;
  i32 source_offset;
  i32 source_stride;
  i32 target_offset;
  i32 count;
};

/// Works out which part of a partition sends which elements of a view, to fill a given box.
class Router {
 public:
  Router(const Mapping& source, const View& view, const Mapping& target, const Window& window)
      : view_(view.collapsed()), target_(target), window_(window) {
    i64 step = std::abs(view_.strides.back());
    const i64 sign = view_.strides.back() < 0 ? -1 : 1;
    const Dims chunk = source.chunk();
    for (std::size_t axis = source.shape.size(); axis-- > 0;) {
      const i64 extent = source.shape[axis];
      if (extent <= 1) continue;
      axes_.push_back({extent, chunk[axis], source.part_stride(axis), sign * (step % extent)});
      step /= extent;
    }
  }

  /// Calls `visit(Run)` until the window's share of the target's `part` is covered.
  template <class Visit>
  void for_each_run(i64 part, const Visit& visit) const {
    const Box box = target_.box(part);
    const std::size_t rank = box.size();
    Dims whole = target_.shape;  // The window's shape, in whose order the view is read.
    Dims counts = extents(box);
    Dims first(rank);
    Dims local_strides = row_major_strides(counts);
    i64 local_base = 0;
    for (std::size_t axis = 0; axis < rank; ++axis) first[axis] = box[axis].begin;
    if (window_.count >= 0) {
      const std::size_t axis = window_.axis;
      const auto positions_before = [&](i64 limit) {
        const i64 span = std::max<i64>(limit - window_.start, 0);
        return std::min(ceil_div(span, window_.step), window_.count);
      };
      whole[axis] = window_.count;
      first[axis] = positions_before(box[axis].begin);
      counts[axis] = positions_before(box[axis].end) - first[axis];
      local_base =
          (window_.start + first[axis] * window_.step - box[axis].begin) * local_strides[axis];
      local_strides[axis] *= window_.step;
    }
    if (product(counts) == 0) return;

    // Trailing axes that are contiguous on both sides form one row.
    const Dims strides = row_major_strides(whole);
    std::size_t outer = rank;
    i64 row = 1;
    while (outer > 0 && (counts[outer - 1] == 1 ||
                         (strides[outer - 1] == row && local_strides[outer - 1] == row))) {
      row *= counts[--outer];
    }
    i64 base = 0;
    for (std::size_t axis = 0; axis < rank; ++axis) base += first[axis] * strides[axis];
    Dims index(outer, 0);
    do {
      i64 position = base;
      i64 local = local_base;
      for (std::size_t axis = 0; axis < outer; ++axis) {
        position += index[axis] * strides[axis];
        local += index[axis] * local_strides[axis];
      }
      for (i64 done = 0; done < row;) {
        const Run run = run_from(position + done, row - done, local + done);
        visit(run);
        done += run.count;
      }
    } while (detail::advance(index, counts));
  }

 private:
  /// An axis of the source, innermost first. `step` is how far along it one element of a run goes.
  struct Axis {
    i64 extent, chunk, part_stride, step;
  };

  /// The longest run, up to `count`, that starts at the view's element number `position`.
  [[nodiscard]] Run run_from(i64 position, i64 count, i64 target_offset) const {
    constexpr i64 longest = i64{1} << 30;
    count = std::min({count, longest, view_.shape.back() - position % view_.shape.back()});
    i64 element = view_.offset;
    for (std::size_t axis = view_.shape.size(); axis-- > 1;) {
      element += position % view_.shape[axis] * view_.strides[axis];
      position /= view_.shape[axis];
    }
    element += position * view_.strides[0];

    i64 part = 0;
    i64 offset = 0;
    i64 stride = 0;
    i64 inner = 1;
    for (const Axis& axis : axes_) {
      const i64 coordinate = element % axis.extent;
      element /= axis.extent;
      const i64 piece = coordinate / axis.chunk;
      const i64 within = coordinate - piece * axis.chunk;
      const i64 held = std::min(axis.chunk, axis.extent - piece * axis.chunk);
      if (axis.step > 0) count = std::min(count, ceil_div(held - within, axis.step));
      if (axis.step < 0) count = std::min(count, within / -axis.step + 1);
      part += piece * axis.part_stride;
      offset += within * inner;
      stride += axis.step * inner;
      inner *= held;
    }
    const auto narrow = [](i64 value) { return static_cast<i32>(value); };
    return {narrow(part), narrow(offset), narrow(count == 1 ? 1 : stride), narrow(target_offset),
            narrow(count)};
  }

  View view_;
  const Mapping& target_;
  Window window_;
  std::vector<Axis> axes_;
};

/// What one part sends or receives in an exchange.
struct Load {
  i64 bytes = 0;
  i32 messages = 0;
  i64 strided = 0;     ///< Elements that must be picked out, or repeated, one at a time.
  bool packs = false;  ///< Whether a message has to be put together from several places.
};

struct Traffic {
  std::vector<Load> sent;      ///< By source part.
  std::vector<Load> received;  ///< By target part.
};

/// A message is all that one part sends towards one box. It is sent once, however many tiles hold
/// a copy of that box, since any number of tiles can listen to one sender.
inline Traffic measure_traffic(const Mapping& source, const View& view, const Mapping& target,
                               const Window& window, i64 element_bytes) {
  Traffic traffic{std::vector<Load>(source.parts()), std::vector<Load>(target.parts())};
  const Router router{source, view, target, window};
  Dims last_listener(traffic.sent.size(), -1);
  for (i64 part = 0; part < std::ssize(traffic.received); ++part) {
    Load& in = traffic.received[part];
    if (const i64 first = target.first_copy(part); first != part) {
      in = traffic.received[first];
      continue;
    }
    router.for_each_run(part, [&](const Run& run) {
      Load& out = traffic.sent[run.source_part];
      const i64 bytes = (run.source_stride == 0 ? 1 : run.count) * element_bytes;
      in.bytes += bytes;
      out.bytes += bytes;
      if (run.source_stride != 1) in.strided += run.count;
      if (last_listener[run.source_part] == part) {
        out.packs = true;
        return;
      }
      last_listener[run.source_part] = part;
      ++in.messages;
      ++out.messages;
    });
  }
  return traffic;
}

}  // namespace graphdsl::ipu::detail
GRAPHDSL_IEEE_END
