#pragma once

#include <cstdint>
#include <graphdsl/core/ieee.hpp>

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu::detail {

using Index = std::int64_t;

constexpr Index least(Index a, Index b) { return a < b ? a : b; }
constexpr Index most(Index a, Index b) { return a < b ? b : a; }
constexpr Index pieces(Index count, Index piece) { return (count + piece - 1) / piece; }
constexpr Index whole_pieces(Index count, Index piece) { return pieces(count, piece) * piece; }

/// The least piece, in multiples of `unit`, that cuts `count` into as few pieces as `limit` does.
constexpr Index even_piece(Index count, Index limit, Index unit) {
  return count <= limit ? most(count, 1) : whole_pieces(pieces(count, pieces(count, limit)), unit);
}

}  // namespace graphdsl::cpu::detail
GRAPHDSL_IEEE_END
