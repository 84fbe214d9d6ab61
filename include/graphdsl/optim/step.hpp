#pragma once

#include <graphdsl/dsl/grad.hpp>
#include <graphdsl/ops/all.hpp>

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
  return gradients.variables.builder != nullptr ? *gradients.variables.builder
                                                : throw GraphError{"there are no gradients"};
}

/// New nodes belong to the update, in the scope where `near` was made.
constexpr void update_beside(const AnyTensor& near) {
  ir::Builder& builder = near.owner();
  builder.context.scope = builder.program.nodes.data()[near.node].scope;
  builder.context.phase = ir::Phase::update;
}

/// What an optimizer's rule sees while it updates weights that have one arithmetic type.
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

  /// `earlier` optimizers keep state for this weight already.
  constexpr void select(int variable, int earlier) {
    const ir::Variable& weight = builder_.program.variables[variable];
    Text path;
    if (earlier > 0) {
      path << "optimizer" << earlier + 1 << ".";
    } else {
      path << "optimizer.";
    }
    path_ = static_cast<Text&&>(path << builder_.program.text(weight.name) << ".");
    const TensorType& type = builder_.program.types[weight.type];
    slot_type_ = type.dtype == dtype_ ? weight.type : builder_.intern({dtype_, type.shape});
  }

  /// Refuses a number outside [0, end).
  constexpr AnyTensor scalar(const char* name, const Hyper& value, f64 end = infinity) const {
    if (value.tensor.has_value()) {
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

  /// Counts this update, and gives its number from 1. Call it once.
  constexpr AnyTensor count() {
    const Slot steps = declare("step", builder_.intern({DType::i32, {}}), {});
    return ops::cast(keep(steps, steps.old + 1), dtype_);
  }

  constexpr Slot slot(std::string_view name, Init init = {}) {
    return declare(name, slot_type_, init);
  }

  constexpr AnyTensor keep(const Slot& slot, const AnyTensor& value) const {
    builder_.assign(slot.variable,
                    (proceed_.has_value() ? ops::where(proceed_, value, slot.old) : value).node);
    return value;
  }

 private:
  constexpr AnyTensor number(f64 value) const { return ops::full(builder_, {dtype_, {}}, value); }

  constexpr Slot declare(std::string_view name, int type, Init init) {
    ir::Span path = builder_.add_text(path_);
    path.count += builder_.add_text(name).count;
    const int variable = builder_.program.variables.push(
        {path, type, ir::Role::internal, init, builder_.context.site});
    return {{builder_, builder_.read(variable)}, variable};
  }

  ir::Builder& builder_;
  DType dtype_;
  AnyTensor proceed_;
  Text path_;
  int slot_type_ = 0;
};

}  // namespace detail
}  // namespace graphdsl
