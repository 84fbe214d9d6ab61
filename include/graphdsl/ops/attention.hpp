#pragma once

#include <graphdsl/ops/matmul.hpp>
#include <graphdsl/ops/reduce.hpp>

namespace graphdsl::ops {

/// See ir::Attention. The mask may be absent; a bool mask is true where a query may see a key.
constexpr AnyTensor attend(const AnyTensor& q, const AnyTensor& k, const AnyTensor& v,
                           const AnyTensor& mask, const ir::Attention& options) {
  require_float("attention", q);
  require_same_dtype("attention", q, k);
  require_same_dtype("attention", q, v);
  const Shape queries = q.shape(), keys = k.shape();
  if (queries.count < 2 || keys != queries.with(-2, keys[-2]) || keys[-2] == 0 ||
      v.shape() != keys.with(-1, v.size(-1))) {
    return fail(q, "attention: ", queries, ", ", keys, " and ", v.shape(),
                " are not [.., L, D], [.., S, D] and [.., S, E]");
  }
  const TensorType type{q.dtype(), queries.with(-1, v.size(-1))};
  if (!mask.has_value()) return emit(Op::attention, type, {q, k, v}, options);
  const Shape scores = queries.with(-1, keys[-2]);
  if (Shape joint = scores; !detail::broadcast_with(joint, mask.shape()) || joint != scores) {
    return fail(q, "attention: a mask of ", mask.shape(), " does not broadcast to ", scores);
  }
  const AnyTensor added =
      mask.dtype() == DType::boolean ? where(mask, scalar_like(q, 0), -detail::infinity) : mask;
  require_same_dtype("attention", q, added);
  return emit(Op::attention, type, {q, k, v, added}, options);
}

namespace rules {

struct Attention {
  static constexpr AnyTensor body(const Composite& c) {
    const auto [scale, causal] = c.attributes<ir::Attention>();
    AnyTensor scores = product(c.operands[0], c.operands[1], {0, 1}) * scale;
    if (c.operands.size() == 4) scores = scores + c.operands[3];
    if (causal != 0) {
      const AnyTensor query = positions(scores.owner(), DType::i32, scores.shape(), -2);
      const AnyTensor key = positions(scores.owner(), DType::i32, scores.shape(), -1);
      scores = where(key <= query, scores, -detail::infinity);
    }
    const AnyTensor largest = max(detach(scores), {-1}, true);
    const AnyTensor sees_nothing = largest == -detail::infinity;
    const AnyTensor weights = exp(scores - where(sees_nothing, 0, largest));
    return product(weights / where(sees_nothing, 1, sum(weights, {-1}, true)), c.operands[2],
                   {0, 0});
  }
};

}  // namespace rules
}  // namespace graphdsl::ops
