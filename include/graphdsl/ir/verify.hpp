#pragma once

#include <graphdsl/ir/program.hpp>

// Checks what executors take on trust, so that a fault in a pass is named rather than run.
namespace graphdsl::detail::ir {

class Verifier {
 public:
  constexpr explicit Verifier(const Program& program)
      : program_{program}, defined_in_(program.nodes.size(), -1) {}

  constexpr Text run() && {
    for (int body = 0; body < program_.bodies.size(); ++body)
      if (!check_structure(body)) return fault_;
    for (const Body& body : program_.bodies) {
      for (const NodeId id : body.order) {
        if (const char* why = type_fault(id)) return report(id, why), fault_;
      }
    }
    return {};
  }

 private:
  static constexpr int any = -1;

  /// How many operands an op takes, and how many words of attributes it needs.
  struct Form {
    int operands;
    std::size_t attribute_bytes = 0;
  };

  static constexpr Form form_of(Op op) {
    using enum Op;
    if (is_elementwise(op)) return {op == where ? 3 : op >= add ? 2 : 1};
    if (is_reduction(op)) return {1, sizeof(Axes)};
    // clang-format off
    switch (op) {
      case iota: case replica_index: return {0};
      case parameter: case constant: case read: case load: return {0, sizeof(Index)};
      case full: return {0, sizeof(Fill)};
      case random: case reshape: case broadcast: case all_gather: case copy: case identity:
      case detach: return {1};
      case check: return {1, sizeof(Check)};
      case permute: return {1, sizeof(Permutation)};
      case slice: case pad: return {1, sizeof(Stride)};
      case normalize: return {1, sizeof(Normalization)};
      case max_pool: case sum_pool: return {1, sizeof(Window)};
      case index_select: case gather: case slice_at: case softmax_grad:
      case log_softmax_grad: return {2, sizeof(Axis)};
      case matmul: return {2, sizeof(Transposes)};
      case conv: case conv_input_grad: case conv_weight_grad: return {2, sizeof(Window)};
      case index_add: case scatter_add: case update_slice: return {3, sizeof(Axis)};
      case add_n: return {any};
      case concat: case call: case custom: return {any, sizeof(Index)};
      case repeat: case scan: return {any, sizeof(Loop)};
      case cond: return {any, sizeof(Branches)};
      case attention: return {any, sizeof(Attention)};
      case pullback: return {any, sizeof(Pullback)};
      default: return {1, sizeof(Index)};
    }
    // clang-format on
  }

  static constexpr bool is_below(i64 index, i64 end) { return index >= 0 && index < end; }
  static constexpr bool fits(Span span, int size) {
    return span.first >= 0 && span.count >= 0 && span.count <= size - span.first;
  }

  constexpr bool report(NodeId id, const char* why) {
    fault_ << "node " << id << ", " << name_of(program_[id].op)
           << detail::where(program_[id].site()) << ", " << why;
    return false;
  }

  constexpr bool check_structure(int index) {
    const Body& body = program_.bodies[index];
    for (int at = 0; at < body.order.size(); ++at) {
      const NodeId id = body.order[at];
      if (id == 0 || !is_below(id, program_.nodes.size()) || program_[id].op > Op::gradient)
        return fault_ << "body " << index << " runs " << id << ", which is no node", false;
      if (const char* why = structure_fault(id, index)) return report(id, why);
      defined_in_[id] = index;
      const int results = has_results(program_[id].op) ? program_.result_count(id) : 0;
      for (int i = 1; i <= results; ++i) {
        if (at + i >= body.order.size() || body.order[at + i] != id + i ||
            id + i >= program_.nodes.size() || program_[id + i].op != Op::result)
          return report(id, "is not followed by its results");
      }
    }
    for (const Vec<NodeId>* ids : {&body.parameters, &body.results})
      for (const NodeId id : *ids)
        if (!is_defined(id, index))
          return fault_ << "body " << index << " takes or gives a node that it does not run", false;
    return true;
  }

  constexpr bool is_defined(NodeId id, int body) const {
    return is_below(id, defined_in_.size()) && defined_in_[id] == body;
  }

  constexpr const char* structure_fault(NodeId id, int body) const {
    const Node& node = program_[id];
    if (node.body != body || defined_in_[id] >= 0) return "is in a second body, or runs twice";
    if (!is_below(node.type, program_.types.size()) ||
        !is_below(node.scope, program_.scopes.size()) ||
        !fits(node.operands, program_.operand_pool.size()) ||
        !fits(node.attributes, program_.attribute_pool.size()))
      return "points outside the program";
    const Form form = form_of(node.op);
    const bool needs_one =
        form.operands == any && (node.op == Op::cond || !is_control_flow(node.op));
    if (form.operands == any ? needs_one && node.operands.count == 0
                             : node.operands.count != form.operands)
      return "has the wrong number of operands";
    if (node.attributes.count * sizeof(i64) < form.attribute_bytes) return "lacks attributes";
    for (const NodeId x : program_.operands(id)) {
      if (!is_defined(x, body)) return "uses a value that its body has not made yet";
      if (node.op == Op::result ? !has_results(program_[x].op) : !has_value(program_[x].op))
        return "uses a node that has no such value";
    }
    return names_what_exists(id) ? nullptr : "names something that does not exist";
  }

  constexpr bool names_what_exists(NodeId id) const {
    const auto names = [&](int count, int word = 0) {
      return is_below(program_.attributes<Index>(id, word).index, count);
    };
    const auto names_callee = [&](int word) {
      const i64 callee = program_.attributes<Index>(id, word).index;
      return names(program_.bodies.size(), word) && callee != 0 && callee != program_[id].body;
    };
    const Op op = program_[id].op;
    if (is_control_flow(op)) return names_callee(0) && (op != Op::cond || names_callee(1));
    const Vec<NodeId>& parameters = program_.bodies[program_[id].body].parameters;
    switch (op) {
      case Op::parameter: return names(parameters.size()) && parameters[program_.index(id)] == id;
      case Op::result: return id == program_.operand(id, 0) + 1 + program_.index(id);
      case Op::read:
      case Op::assign:
      case Op::gradient: return names(program_.variables.size());
      case Op::load: return names(program_.inputs.size());
      case Op::store: return names(program_.outputs.size());
      case Op::custom: return names(program_.extensions.size());
      case Op::constant:
        return is_below(program_.attributes<Data>(id).offset,
                        program_.data.size() - program_.type(id).bytes() + 1);
      default: return true;
    }
  }

  constexpr const TensorType& operand(NodeId id, int i) const {
    return program_.type(program_.operand(id, i));
  }

  constexpr const char* type_fault(NodeId id) const {
    const Op op = program_[id].op;
    if (is_control_flow(op)) {
      const bool agrees =
          fits_body(id, program_.index(id)) &&
          (op != Op::cond || (operand(id, 0) == TensorType{DType::boolean, {}} &&
                              fits_body(id, program_.attributes<Branches>(id).if_false)));
      return agrees ? nullptr : "does not agree with the body that it runs";
    }
    if (!is_effect(op))
      return has_its_type(id) ? nullptr : "has a type that its operands do not give";
    const int index = program_.index(id);
    const int declared = op == Op::load    ? program_.inputs[index].type
                         : op == Op::store ? program_.outputs[index].type
                                           : program_.variables[index].type;
    const NodeId moved = has_value(op) ? id : program_.operand(id, 0);
    return program_[moved].type == declared ? nullptr
                                            : "moves a value of another type than declared";
  }

  constexpr bool fits_body(NodeId id, i64 index) const {
    const Body& body = program_.bodies[static_cast<int>(index)];
    const Op op = program_[id].op;
    const int skip = op == Op::cond, results = body.results.size();
    if (program_[id].operands.count != skip + body.parameters.size() ||
        program_.result_count(id) != results)
      return false;
    const bool loops = op == Op::repeat || op == Op::scan;
    const Loop loop = loops ? program_.attributes<Loop>(id) : Loop{};
    if (loop.count < 0 || !is_below(loop.carried, results + 1) ||
        !is_below(loop.sliced, body.parameters.size() - loop.carried + 1))
      return false;
    const auto agree = [&](const TensorType& outer, NodeId inner, bool stacked) {
      if (!stacked) return outer == program_.type(inner);
      return outer.shape.count > 0 && outer.shape[0] == loop.count &&
             TensorType{outer.dtype, outer.shape.without(0)} == program_.type(inner);
    };
    for (int i = 0; i < body.parameters.size(); ++i) {
      const bool sliced = i >= loop.carried && i < loop.carried + loop.sliced;
      if (!agree(operand(id, skip + i), body.parameters[i], sliced)) return false;
    }
    for (int i = 0; i < results; ++i) {
      if (!agree(program_.type(id + 1 + i), body.results[i], loops && i >= loop.carried) ||
          (i < loop.carried && operand(id, i) != program_.type(id + 1 + i)))
        return false;
    }
    return true;
  }

  constexpr bool has_its_type(NodeId id) const {
    const Op op = program_[id].op;
    if (program_[id].operands.count == 0 || op == Op::result || op == Op::custom ||
        op == Op::pullback)
      return true;
    if (is_elementwise(op)) return is_elementwise_of_operands(id);
    const TensorType &y = program_.type(id), &x = operand(id, 0);
    if (op == Op::random) return x == TensorType{DType::i32, {2}} && y.dtype == DType::f32;
    if (y.dtype != (op == Op::argmax ? DType::i64 : x.dtype)) return false;
    Shape shape = x.shape;
    if (is_reduction(op)) {
      for (int axis = 0; axis < shape.count; ++axis)
        if (program_.attributes<Axes>(id).contains(axis)) shape[axis] = 1;
      return shape == y.shape;
    }
    switch (op) {
      case Op::reshape: return shape.size() == y.shape.size();
      case Op::broadcast: return broadcast_with(shape, y.shape) && shape == y.shape;
      case Op::permute:
        for (int axis = 0; axis < shape.count; ++axis)
          shape[axis] = x.shape[program_.attributes<Permutation>(id).source[axis]];
        return shape == y.shape;
      case Op::matmul: return is_product_of_operands(id);
      case Op::all_gather: return y.shape.count > 0 && y.shape.without(0) == shape;
      case Op::slice:
      case Op::pad:
      case Op::concat:
      case Op::index_select:
      case Op::gather:
      case Op::slice_at:
      case Op::argmax:
        return shape.with(program_.index(id), y.shape[program_.index(id)]) == y.shape;
      case Op::conv:
      case Op::conv_input_grad:
      case Op::conv_weight_grad:
      case Op::attention:
      case Op::max_pool:
      case Op::sum_pool: return shape.count == y.shape.count;
      default: return shape == y.shape;
    }
  }

  constexpr bool is_elementwise_of_operands(NodeId id) const {
    const Op op = program_[id].op;
    const int count = program_[id].operands.count;
    const DType dtype = operand(id, count - 1).dtype;
    Shape shape;
    for (int i = 0; i < count; ++i) {
      const DType wanted = op == Op::where && i == 0 ? DType::boolean : dtype;
      if (operand(id, i).dtype != wanted || !broadcast_with(shape, operand(id, i).shape))
        return false;
    }
    const bool compares = op >= Op::equal && op <= Op::less_equal;
    return shape == program_.shape(id) &&
           (op == Op::cast || program_.type(id).dtype == (compares ? DType::boolean : dtype));
  }

  constexpr bool is_product_of_operands(NodeId id) const {
    const auto flags = program_.attributes<Transposes>(id);
    const Shape &a = operand(id, 0).shape, &b = operand(id, 1).shape;
    const Shape batch = a.axes(0, a.count - 2);
    return a.count >= 2 && a.count == b.count && operand(id, 0).dtype == operand(id, 1).dtype &&
           batch == b.axes(0, b.count - 2) && a[-1 - flags.a] == b[flags.b - 2] &&
           program_.shape(id) == batch.followed_by({a[flags.a - 2], b[-1 - flags.b]});
  }

  const Program& program_;
  Vec<int> defined_in_;
  Text fault_;
};

/// What is wrong with the order, the references or the types of a program. Empty if nothing is.
constexpr Text first_fault(const Program& program) { return Verifier{program}.run(); }

}  // namespace graphdsl::detail::ir
