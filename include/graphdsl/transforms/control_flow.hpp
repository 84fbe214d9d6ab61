#pragma once

#include <graphdsl/ops/structure/while_loop.hpp>
#include <graphdsl/transforms/backward_body.hpp>

// The gradient of a call is a call, of a cond a cond, and of a loop a loop that runs the other way.
namespace graphdsl::detail::transforms {

constexpr bool same_positions(const Vec<int>& a, const Vec<int>& b) {
  bool same = a.size() == b.size();
  for (int i = 0; same && i < a.size(); ++i) same = a[i] == b[i];
  return same;
}

/// The position of such a body among those that are known, or -1.
constexpr int find_derived(const Vec<ir::DerivedBody>& known, int forward, const Vec<int>& seeded,
                           const Vec<int>& wanted) {
  for (int i = known.size() - 1; i >= 0; --i) {
    if (known[i].forward == forward && same_positions(known[i].seeded, seeded) &&
        same_positions(known[i].wanted, wanted))
      return i;
  }
  return -1;
}

/// Calls a body derived from that of `call`. Of the `count` that it could give, the rest are
/// absent.
constexpr Tensors derived_call(const ops::NodeView& call, const ir::DerivedBody& derived,
                               const Tensors& seeds, int count) {
  Tensors all(count, {});
  if (derived.gives.empty() || call.builder.failed()) return all;
  Record record{call.builder, call.id, derived.forward};
  const Tensors found =
      ops::call(call.builder, derived.body, record.operands_for(derived, seeds)).results;
  for (int i = 0; i < derived.gives.size(); ++i) all[derived.gives[i]] = found[i];
  return all;
}

constexpr Tensors call_gradients(const Joint& call) {
  ir::Builder& builder = call.builder;
  const int forward = builder.program.index(call.id);
  const Vec<int> seeded = present(call.dys);
  const Vec<int> wanted = flagged(call.wanted);
  int at = find_derived(builder.backward_bodies, forward, seeded, wanted);
  if (at < 0) {
    const ir::DerivedBody written = write_backward(builder, forward, seeded, wanted, call.rule);
    at = builder.backward_bodies.push(written);
  }
  return derived_call(call, builder.backward_bodies[at], call.dys, call.wanted.size());
}

/// Makes a derived branch return each of `all`, with zeros like `like[i]` for an i that it lacks.
constexpr void give_all(ir::Builder& builder, const ir::DerivedBody& branch, const Vec<int>& all,
                        const Vec<NodeId>& like) {
  ir::Program& program = builder.program;
  const Vec<NodeId> own = static_cast<Vec<NodeId>&&>(program.bodies[branch.body].results);
  int next = 0;
  for (const int i : all) {
    if (next < own.size() && branch.gives[next] == i) {
      program.bodies[branch.body].results.push(own[next++]);
    } else {
      return_zeros(builder, branch.body, program.type(like[i]));
    }
  }
}

/// Runs the bodies derived from the branches of `cond`. Result i is like `like[i]`, or is absent.
constexpr Tensors derived_cond(const ops::NodeView& cond, const ir::DerivedBody& if_true,
                               const ir::DerivedBody& if_false, const Tensors& seeds,
                               const Vec<NodeId> like) {
  ir::Builder& builder = cond.builder;
  if (builder.failed()) return {};
  Vec<bool> given(like.size(), false);
  for (const int i : if_true.gives) given[i] = true;
  for (const int i : if_false.gives) given[i] = true;
  const Vec<int> gives = flagged(given);
  Tensors all(like.size(), {});
  if (gives.empty()) return all;

  const auto connect = [&](const ir::DerivedBody& branch) {
    give_all(builder, branch, gives, like);
    return ops::Branch{branch.body,
                       Record{builder, cond.id, branch.forward}.operands_for(branch, seeds)};
  };
  const ops::Branch when_true = connect(if_true);
  const ops::Branch when_false = connect(if_false);
  const Tensors found = ops::cond(cond.operand(0), when_true, when_false);
  for (int i = 0; i < gives.size(); ++i) all[gives[i]] = found[i];
  return all;
}

constexpr Tensors cond_gradients(const Joint& cond) {
  ir::Builder& builder = cond.builder;
  const auto forward = cond.attributes<ir::Branches>();
  const auto backward_of = [&](i64 body) {
    return write_backward(builder, static_cast<int>(body), present(cond.dys),
                          flagged(cond.wanted, 1), cond.rule);
  };
  const ir::DerivedBody if_true = backward_of(forward.if_true);
  const ir::DerivedBody if_false = backward_of(forward.if_false);
  Tensors gradients(1, {});
  gradients.append(derived_cond(cond, if_true, if_false, cond.dys,
                                builder.program.bodies[if_true.forward].parameters));
  return gradients;
}

/// Flags the carried parameters of a loop's body that vary with those flagged, after some steps.
constexpr void activate_carried(ir::Builder& builder, const ir::Body& body, int carried,
                                Vec<bool>& active) {
  const Tensors results = pick(builder, body.results, flagged(Vec<bool>(carried, true)));
  for (bool grew = carried > 0; grew;) {
    Sweep sweep{results, pick(builder, body.parameters, flagged(active)), nullptr};
    grew = false;
    for (int i = 0; i < carried; ++i)
      if (!active[i] && sweep.is_active(results[i].node)) active[i] = grew = true;
  }
}

/// The backward loop carries the gradients of the carried values and running sums for the fixed
/// ones. It slices the gradients of the stacked results and the record, and stacks the rest. Where
/// each step reads a small part of a fixed value, it stacks the patches in place of a running sum.
class LoopGradients {
 public:
  constexpr explicit LoopGradients(const Joint& joint)
      : joint_{joint},
        builder_{joint.builder},
        loop_{joint.attributes<ir::Loop>()},
        forward_{static_cast<int>(loop_.body)},
        carried_{static_cast<int>(loop_.carried)},
        first_fixed_{static_cast<int>(loop_.carried + loop_.sliced)},
        active_(joint.wanted),
        gradients_(joint.wanted.size(), {}) {}

  constexpr Tensors write() {
    if (loop_.count == 0) return ops::part_of(joint_.dys, 0, carried_);
    activate_carried(builder_, builder_.program.bodies[forward_], carried_, active_);
    for (int i = 0; i < joint_.dys.size(); ++i)
      seeded_.push(joint_.dys[i].has_value() && (i >= carried_ || active_[i]));
    // A carried value that gets a gradient in one step passes it to the step before.
    while (seeded_.find(true) >= 0 && !builder_.failed() && !try_seeds()) {
    }
    return gradients_;
  }

 private:
  struct Patch {
    int operand;
    Scatter scatter;
  };

  /// False if more carried values turn out to need a gradient.
  constexpr bool try_seeds() {
    const Vec<int> seeded = flagged(seeded_);
    const Vec<int> wanted = flagged(active_);
    BackwardWriter writer{builder_, forward_};
    writer.find_invariants(first_fixed_);
    const Tensors found = writer.sweep(seeded, wanted, joint_.rule);
    Tensors step(active_.size(), {});
    bool complete = true;
    for (const int i : present(found)) {
      step[wanted[i]] = found[i];
      if (wanted[i] < carried_ && !seeded_[wanted[i]]) {
        seeded_[wanted[i]] = true;
        complete = false;
      }
    }
    if (!complete || present(step).empty() || builder_.failed()) {
      writer.close({});
      return complete;
    }

    Vec<int> gives;
    for (const int i : seeded)
      if (i < carried_) gives.push(i);
    const int passed = gives.size();
    Vec<Patch> patches;
    for (int i = first_fixed_; i < step.size(); ++i) {
      if (!step[i].has_value()) continue;
      const Tensors found = small_patches_in(step[i]);
      if (found.empty()) gives.push(i);
      for (const AnyTensor& patch : found) patches.push({i, Scatter::of(patch)});
    }
    const int carried = gives.size();
    for (int i = carried_; i < first_fixed_; ++i)
      if (step[i].has_value()) gives.push(i);

    Vec<NodeId> results;
    for (const int i : gives) {
      AnyTensor gradient = step[i].has_value() ? step[i] : ops::zeros_like(joint_.operand(i));
      if (i >= first_fixed_) {
        gradient = ops::widen(gradient);
        gradient =
            AnyTensor{builder_, writer.declare_parameter(ops::type_index(gradient))} + gradient;
      }
      results.push(gradient.node);
    }
    for (const Patch& patch : patches) {
      results.push(patch.scatter.indices.node);
      results.push(patch.scatter.values.node);
    }
    const Tensors totals = run(writer.close(results), seeded, gives, passed, carried);
    for (int k = 0; k < gives.size(); ++k)
      if (step[gives[k]].has_value())
        gradients_[gives[k]] = ops::cast(totals[k], step[gives[k]].dtype());
    if (!builder_.failed()) add_patches(patches, totals.data() + gives.size());
    return true;
  }

  /// `stacked` holds the indices and then the values of each patch, for all steps.
  constexpr void add_patches(const Vec<Patch>& patches, const AnyTensor* stacked) {
    for (Patch patch : patches) {
      Scatter& scatter = patch.scatter;
      scatter.indices = ops::merge_rows(*stacked++, scatter.axis_of_indices());
      scatter.values = ops::merge_rows(*stacked++, scatter.axis);
      AnyTensor& total = gradients_[patch.operand];
      if (!total.has_value()) total = ops::zeros_like(joint_.operand(patch.operand));
      total = scatter.added_to(total);
    }
  }

  /// The body's parameters are the seeds, the running sums and the forward values, in that order.
  /// Of `gives`, the first `passed` are carried values, and the first `carried` add the sums.
  constexpr Tensors run(const ir::Closure& closure, const Vec<int>& seeded, const Vec<int>& gives,
                        int passed, int carried) {
    const ir::Program& program = builder_.program;
    if (loop_.count == ir::Loop::unbounded) {
      builder_.fail(
          "a gradient cannot pass back through a while_loop that has no bound, as it "
          "keeps every step; give it {.max_steps = n}, or use jvp");
    }
    if (builder_.failed()) return Tensors(gives.size(), {builder_, 0});
    const Vec<NodeId> declared = program.bodies[closure.body].parameters;
    LoopOperands bound;
    for (int k = 0; k < carried; ++k) {
      const NodeId parameter = declared[k < passed ? k : seeded.size() + k - passed];
      const AnyTensor dy = k < passed ? joint_.dys[gives[k]] : AnyTensor{};
      bound.carried.push({parameter, ops::or_zeros_like(dy, {builder_, parameter}).node});
    }
    for (int k = passed; k < seeded.size(); ++k)
      bound.sliced.push({declared[k], joint_.dys[seeded[k]].node});
    bound.add_captured(joint_, closure);
    const Vec<NodeId> operands = bound.bind(builder_, closure.body);
    const ir::Loop backward{closure.body, loop_.count, carried, bound.sliced.size(),
                            loop_.reversed == 0};
    if (program[joint_.id].op != Op::while_loop) return ops::loop(builder_, backward, operands);
    return ops::loop_over_first(joint_.result(ops::WhileWriter::steps_at), backward, operands);
  }

  const Joint& joint_;
  ir::Builder& builder_;
  ir::Loop loop_;
  int forward_;
  int carried_;
  int first_fixed_;
  Vec<bool> active_;  ///< For each parameter of the forward body.
  Vec<bool> seeded_;  ///< For each of its results.
  Tensors gradients_;
};

constexpr Tensors loop_gradients(const Joint& loop) { return LoopGradients{loop}.write(); }

}  // namespace graphdsl::detail::transforms
