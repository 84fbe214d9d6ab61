#pragma once

#include <graphdsl/backends/reference/kernels.hpp>
#include <graphdsl/runtime/check.hpp>
#include <span>

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::reference::detail {

template <class W>
Values<W> widened(const HostTensor& x) {
  Values<W> values = filled<W>(x.shape());
  for (i64 i = 0, size = x.size(); i < size; ++i) values.data()[i] = x.at<W>(i);
  return values;
}

template <class W>
HostTensor narrowed(const Values<W>& values, const TensorType& type) {
  HostTensor y{type};
  for (i64 i = 0, size = y.size(); i < size; ++i) y.set(i, values.data()[i]);
  return y;
}

/// One node, computed in W.
template <class W, class Whole = i64>
struct Evaluation {
  const ir::Program& program;
  ir::NodeId id;
  std::span<const HostTensor* const> operands;
  Op op = program[id].op;
  Shape shape = program.shape(id);

  Values<W> operand(std::size_t i) const { return widened<W>(*operands[i]); }
  Values<W> spread(std::size_t i) const { return detail::broadcast(operand(i), shape); }
  i64 axis() const { return program.index(id); }

  Position position() const {
    if (op == Op::slice || op == Op::pad) {
      return [stride = program.attributes<ir::Stride>(id)](auto, auto i, auto) {
        return stride.start + static_cast<i64>(i) * stride.step;
      };
    }
    const Values<Whole> indices = widened<Whole>(*operands[1]);
    if (op == Op::slice_at || op == Op::update_slice)
      return
          [start = indices.data()[0]](auto, auto i, auto) { return start + static_cast<i64>(i); };
    if (op == Op::index_select || op == Op::index_add)
      return [indices](auto, auto i, auto) { return indices(i); };
    return
        [each = detail::around(indices, axis())](auto a, auto i, auto b) { return each(a, i, b); };
  }

  Values<W> source() const {
    Values<W> y = filled<W>(shape, op == Op::full ? program.attributes<ir::Fill>(id).as<W>() : 0);
    for (i64 i = 0, size = shape.size(); i < size && op != Op::full; ++i) {
      y.data()[i] =
          op == Op::iota
              ? static_cast<W>(i)
              : static_cast<W>(
                    RandomDraw{operands[0]->at<i32>(0), operands[0]->at<i32>(1)}.uniform(i));
    }
    return y;
  }

  Values<W> elementwise() const {
    const auto meaning = ops::meaning_of<W>(op);
    Values<W> y = spread(0);
    const Values<W> second = spread(operands.size() > 1 ? 1 : 0);
    const Values<W> third = operands.size() > 2 ? spread(2) : second;
    for (std::size_t i = 0; i < y.size(); ++i)
      y.data()[i] = meaning(y.data()[i], second.data()[i], third.data()[i]);
    return y;
  }

  Values<W> concat() const {
    Values<W> y = filled<W>(shape);
    i64 start = 0;
    for (std::size_t part = 0; part < operands.size(); start += operands[part++]->shape()[axis()]) {
      y = detail::put(
          y, axis(), operand(part), [&](auto, auto i, auto) { return start + static_cast<i64>(i); },
          false);
    }
    return y;
  }

  Values<W> convolution() const {
    Values<W> made = filled<W>(shape);
    Values<W> first = operand(0);
    Values<W> second = operand(1);
    const auto window = program.attributes<ir::Window>(id);
    if (op == Op::conv) detail::convolve(op, window, first, second, made);
    if (op == Op::conv_input_grad) detail::convolve(op, window, made, second, first);
    if (op == Op::conv_weight_grad) detail::convolve(op, window, first, made, second);
    return made;
  }

  /// The elements in row-major order, in any shape.
  Values<W> compute() const {
    if (is_elementwise(op)) return elementwise();
    if (is_reduction(op)) return detail::reduce(op, operand(0), program.attributes<ir::Axes>(id));
    switch (op) {
      case Op::full:
      case Op::iota:
      case Op::random: return source();
      case Op::cumsum: return detail::cumsum(operand(0), axis());
      case Op::argsort: return detail::argsort(operand(0), program.attributes<ir::Ranking>(id));
      case Op::permute: return detail::permute(operand(0), program.attributes<ir::Permutation>(id));
      case Op::broadcast: return spread(0);
      case Op::concat: return concat();
      case Op::slice:
      case Op::index_select:
      case Op::gather:
      case Op::slice_at: return detail::take(operand(0), axis(), shape, position());
      case Op::pad: return detail::put(filled<W>(shape), axis(), operand(0), position(), false);
      case Op::index_add:
      case Op::scatter_add:
      case Op::update_slice:
        return detail::put(operand(0), axis(), operand(2), position(), op != Op::update_slice);
      case Op::matmul:
        return detail::matmul(operand(0), operand(1), program.attributes<ir::Transposes>(id),
                              shape);
      case Op::conv:
      case Op::conv_input_grad:
      case Op::conv_weight_grad: return convolution();
      default:
        throw UnsupportedError{message("reference cannot evaluate ", name_of(op), " by itself")};
    }
  }
};

/// The results of a node that runs the user's kernel.
template <class Tensor = HostTensor>
std::vector<Tensor> run_custom(const ir::Program& program, ir::NodeId id,
                               std::span<const HostTensor* const> operands) {
  std::vector<ir::Buffer> buffers;
  for (const HostTensor* x : operands)
    buffers.push_back({const_cast<std::byte*>(x->data()), x->type()});
  const bool has_several = has_results(program[id].op);
  std::vector<Tensor> results(has_several ? program.result_count(id) : 1);
  for (ir::NodeId result = id + has_several; Tensor & y : results) {
    y = HostTensor{program.type(result++)};
    buffers.push_back({y.data(), y.type()});
  }
  program.extensions[program.index(id)]->kernel(buffers.data(), static_cast<int>(operands.size()),
                                                buffers[operands.size()]);
  return results;
}

GRAPHDSL_ON_DEMAND void run_check(const ir::Program& program, ir::NodeId id, const HostTensor& x) {
  const auto check = program.attributes<ir::Check>(id);
  for (i64 i = 0, size = x.size(); i < size; ++i)
    if (!check.accepts(x.at<i64>(i))) fail_check(program, id, x.at<i64>(i));
}

/// The value of a primitive that has no effect and runs no body, given those of its operands.
/// The template parameters are there so that only callers compile it.
template <class Real = f64, class Whole = i64>
HostTensor evaluate(const ir::Program& program, ir::NodeId id,
                    std::span<const HostTensor* const> operands) {
  const TensorType& type = program.type(id);
  switch (program[id].op) {
    case ir::Op::constant:
      return {type, program.data.data() + program.attributes<ir::Data>(id).offset};
    case ir::Op::check: run_check(program, id, *operands[0]); [[fallthrough]];
    case ir::Op::reshape: return {type, operands[0]->data()};
    case ir::Op::cast: return operands[0]->to(type.dtype);
    case ir::Op::custom: return std::move(run_custom(program, id, operands)[0]);
    default: break;
  }
  if (type.shape.size() == 0) return HostTensor{type};
  const bool by_operand = is_elementwise(program[id].op) || program[id].op == ir::Op::argsort;
  if (is_float(by_operand ? operands.back()->dtype() : type.dtype)) {
    return detail::narrowed(Evaluation<Real>{program, id, operands}.compute(), type);
  }
  return detail::narrowed(Evaluation<Whole>{program, id, operands}.compute(), type);
}

#ifdef GRAPHDSL_PREBUILT
extern template HostTensor evaluate<>(const ir::Program&, ir::NodeId,
                                      std::span<const HostTensor* const>);
#endif

}  // namespace graphdsl::reference::detail
GRAPHDSL_IEEE_END
