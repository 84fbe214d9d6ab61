#pragma once

#include <graphdsl/dsl/grad.hpp>
#include <graphdsl/ops/all.hpp>
#include <graphdsl/optim/update_count.hpp>

GRAPHDSL_IEEE_BEGIN
namespace graphdsl {

/// A hyperparameter: a number, or a tensor of rank 0 such as a schedule gives.
struct Hyper {
  f64 number = 0;
  AnyTensor tensor = {};

  template <class T>
    requires std::is_arithmetic_v<T>
  constexpr Hyper(T value) : number{static_cast<f64>(value)} {}
  template <TensorLike X>
  constexpr Hyper(const X& value) : tensor{static_cast<AnyTensor>(value)} {}

  constexpr bool is_zero() const { return !tensor.has_value() && number == 0; }
};

namespace detail {

constexpr ir::Builder& owner_of(const Gradients& gradients) {
  if (gradients.variables.builder == nullptr) raise<GraphError>("there are no gradients");
  return *gradients.variables.builder;
}

/// New nodes belong to the update, in the scope where `nearby` was made.
constexpr void update_beside(const AnyTensor& nearby) {
  ir::Builder& builder = nearby.owner();
  builder.context.scope = builder.program.nodes.items[nearby.node].scope;
  builder.context.phase = ir::Phase::update;
}

/// What an optimizer's rule sees while it updates a group of weights that have one arithmetic type.
class OptimizerStep {
 public:
  /// The value that an optimizer keeps for one weight.
  struct Slot {
    AnyTensor old;
    int variable;
  };

  /// Nothing changes unless `proceed`, if it has a value, is true.
  constexpr OptimizerStep(ir::Builder& builder, DType dtype, const AnyTensor& proceed)
      : builder_{builder}, dtype_{dtype}, proceed_{proceed} {}

  /// Adds a weight to the group. `earlier` optimizers keep state for it already.
  constexpr void enrol(int variable, int earlier) {
    const ir::Variable& weight = builder_.program.variables[variable];
    const TensorType& type = builder_.program.types[weight.type];
    const int slot_type =
        type.dtype == dtype_ ? weight.type : builder_.intern({dtype_, type.shape});
    const int first = paths_.size();
    if (earlier > 0) {
      append(message("optimizer", earlier + 1, "."));
    } else {
      append("optimizer.");
    }
    paths_.append(builder_.program.text_pool.data() + weight.name.first, weight.name.count);
    paths_.push('.');
    members_.push({{first, paths_.size() - first}, slot_type});
  }

  /// What follows concerns the weight that was enrolled at `position`.
  constexpr void select(int position) { selected_ = position; }

  /// Refuses a number outside [0, end).
  constexpr AnyTensor scalar(const char* name, const Hyper& value, f64 end = infinity) const {
    if (value.tensor.has_value()) {
      prebuilt<note_optimizer_setting>()(value.tensor, proceed_);
      if (value.tensor.rank() == 0) return ops::cast(value.tensor, dtype_);
      return ops::fail(value.tensor, "the optimizer's ", name, " must have rank 0 but is ",
                       value.tensor.type());
    }
    if (!(value.number >= 0 && value.number < end)) {
      builder_.fail(message("the optimizer's ", name, " must be at least 0 and ",
                            end == 1 ? "below 1" : "finite"));
    }
    return number(value.number);
  }

  /// 1 - value, which for a number is rounded only once.
  constexpr AnyTensor complement(const Hyper& value) const {
    return value.tensor.has_value() ? 1 - ops::cast(value.tensor, dtype_)
                                    : number(1 - value.number);
  }

  /// Counts this update of the selected weight, and gives its number from 1. Call it once.
  constexpr AnyTensor count() {
    has_counted_ = true;
    return ops::cast(advance(selected_, ops::full(builder_, {DType::i32, {}}, 1)), dtype_);
  }
  constexpr bool has_counted() const { return has_counted_; }

  /// Instead of `count`: the numbers of all the weights, so that what follows from them is computed
  /// once for the group. `with_own` picks from such a result.
  constexpr AnyTensor counts() {
    const AnyTensor one = ops::full(builder_, {DType::i32, {}}, 1);
    if (members_.size() == 1) return ops::cast(advance(0, one), dtype_);
    element_type_ = builder_.intern({dtype_, {1}});
    const int part_type = builder_.intern({DType::i32, {1}});
    Vec<ir::NodeId> parts;
    for (int i = 0; i < members_.size(); ++i)
      parts.push(builder_.add(ir::Op::reshape, part_type, {advance(i, one).node}));
    const int type = builder_.intern({DType::i32, {parts.size()}});
    const ir::NodeId joined = builder_.add(ir::Op::concat, type, parts, builder_.pack(ir::Axis{0}));
    return ops::cast({builder_, joined}, dtype_);
  }

  /// `op(x, y)`, where y is the selected weight's element of `each`.
  /// It adds its nodes directly, as this decides how many weights fit a constexpr budget.
  constexpr AnyTensor with_own(ir::Op op, const AnyTensor& x, const AnyTensor& each) const {
    const int type = ops::type_index(x);
    ir::NodeId own = each.node;
    if (members_.size() > 1) {
      own = builder_.add(ir::Op::slice, element_type_, {own},
                         builder_.pack(ir::Stride{0, selected_, 1}));
      if (builder_.program.types[type].shape.count == 0)
        own = builder_.add(ir::Op::reshape, type, {own});
    }
    return {builder_, builder_.add(op, type, {x.node, own})};
  }

  constexpr Slot slot(std::string_view name, Init init = {}) {
    return declare(selected_, name, members_[selected_].slot_type, init);
  }

  constexpr AnyTensor keep(const Slot& slot, const AnyTensor& value) const {
    builder_.assign(slot.variable,
                    (proceed_.has_value() ? ops::where(proceed_, value, slot.old) : value).node);
    return value;
  }

 private:
  struct Member {
    ir::Span path;  // In `paths_`.
    int slot_type;
  };

  constexpr AnyTensor number(f64 value) const { return ops::full(builder_, {dtype_, {}}, value); }

  constexpr void append(std::string_view text) {
    paths_.append(text.data(), static_cast<int>(text.size()));
  }

  constexpr AnyTensor advance(int member, const AnyTensor& one) {
    const int type = ops::type_index(one);
    const Slot steps = declare(member, "step", type, {Init::full, 0, 0, group_});
    return keep(steps, {builder_, builder_.add(ir::Op::add, type, {steps.old.node, one.node})});
  }

  constexpr Slot declare(int member, std::string_view name, int type, Init init) {
    const ir::Span stem = members_[member].path;
    const int first = builder_.program.text_pool.append(paths_.data() + stem.first, stem.count);
    const ir::Span path{first, stem.count + builder_.add_text(name).count};
    const int variable = builder_.program.variables.push(
        {path, type, ir::Role::internal, init, builder_.context.site});
    return {{builder_, builder_.read(variable)}, variable};
  }

  ir::Builder& builder_;
  DType dtype_;
  AnyTensor proceed_;
  i64 group_ = builder_.program.nodes.size();  // Any label that no other group has.
  Vec<Member> members_;
  Vec<char> paths_;
  int selected_ = 0;
  int element_type_ = 0;
  bool has_counted_ = false;
};

}  // namespace detail
}  // namespace graphdsl
GRAPHDSL_IEEE_END
