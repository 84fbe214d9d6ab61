#pragma once

#include <graphdsl/backends/cpu/vectors/lanes.hpp>
#include <graphdsl/core/random.hpp>

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu::detail {

/// `RandomDraw::uniform` of [begin, end), where `begin` is a multiple of the number of lanes.
struct DrawUniform {
  template <class Tag>
  GRAPHDSL_INLINE static void run(graphdsl::detail::RandomDraw draw, f32* to, Index begin,
                                  Index end) {
    using V = Vec<f32, Tag>;
    using Bits = typename V::Bits;
    for (Index i = begin; i < end; i += V::lanes) {
      Bits x =
          (Bits::iota() + Bits::splat(static_cast<std::uint32_t>(i))) ^ Bits::splat(draw.inner);
      graphdsl::detail::scramble(x.raw);
      x += Bits::splat(draw.outer + static_cast<std::uint32_t>(i >> 32));
      graphdsl::detail::scramble(x.raw);
      const V whole = (x >> 8).template as<typename V::Mask>().template to<V>();
      store_some(to + i, whole * V::splat(0x1p-24F), static_cast<int>(least(V::lanes, end - i)));
    }
  }
};

}  // namespace graphdsl::cpu::detail
GRAPHDSL_IEEE_END
