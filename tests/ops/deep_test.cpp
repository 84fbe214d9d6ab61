#include <char_gpt/model.hpp>

// This compiles only while a 12-block training step fits the compilers' default constexpr limits.
namespace {

using namespace char_gpt;

constexpr auto deep = gd::capture([](gd::Graph& g) {
  Tensor logits = predict<12, 256, 4>(g, g.input<i32, 8, 128>("tokens"));
  gd::minimize(cross_entropy(logits, g.input<i32, 8, 128>("targets")), gd::AdamW{});
});

static_assert(deep.graph().count(gd::ir::Op::attention) == 12);
static_assert(deep.graph().find(deep.graph().variables,
                                "optimizer.blocks.11.expand.bias.exp_avg") >= 0);

}  // namespace
