#pragma once

#include <graphdsl/backends/cpu/straight/regions.hpp>
#include <graphdsl/backends/cpu/straight/symbols.hpp>
#include <graphdsl/ir/node_map.hpp>

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu::detail::straight {

/// `first` plus each position of `shape` times `strides`, in row-major order.
constexpr List<Index> offsets_of(const Shape& shape, const i64* strides, Index first = 0) {
  List<Index> all = List<Index>::of_size(static_cast<int>(shape.size()));
  Index* const offsets = all.data();
  if (all.empty()) return all;
  offsets[0] = first;
  for (Index axis = shape.count - 1, done = 1; axis >= 0; done *= shape.extents[axis--])
    for (Index i = done, end = done * shape.extents[axis]; i < end; ++i)
      offsets[i] = offsets[i - done] + strides[axis];
  return all;
}

/// Writes the code of one region. A tensor is the list of its registers, for one item.
class Scalarizer {
 public:
  List<NodeId> inputs;  ///< The tensors that the code loads from, by port.

  constexpr Scalarizer(const ir::Program& program, const Partition& partition, const Region& region)
      : program_{program},
        partition_{partition},
        region_{region},
        writer_{region.lane, room_for(region)} {}

  /// `outputs` are members.
  constexpr List<Instruction> write(const List<NodeId>& outputs) {
    for (const NodeId id : region_.members) compute(id, partition_.roles[id].axis);
    for (int port = inputs.size(); const NodeId id : outputs) {
      const TensorType& type = program_.type(id);
      const int axis = partition_.roles[id].axis;
      const Shape strides = graphdsl::detail::strides_of(type.shape);
      const Index stride = item_stride(type.shape, strides.extents, axis);
      const int* value = tensors_[places_[id]].data();
      for (const Index offset : offsets_of(item_of(id, axis), strides.extents))
        writer_.store(*value++, type.dtype, port, offset, stride);
      ++port;
    }
    if (writer_.has_failed) give_up();
    return writer_.finish();
  }

  /// The elements of a known node, or none if one of them is left to the run.
  constexpr List<ir::Fill> fold(NodeId id) {
    List<ir::Fill> elements;
    for (const int x : registers_of(id, no_axis)) {
      if (writer_.has_failed || !writer_.is_constant(x)) return {};
      elements.push(writer_.fill_of(x));
    }
    return elements;
  }

 private:
  using Registers = List<int>;

  /// It is not constexpr, so the program stays as it is.
  static void give_up() {}

  /// Constants that known nodes make come on top.
  static constexpr int room_for(const Region& region) {
    return static_cast<int>(region.costs.instructions + region.elements + 8 * largest_item);
  }

  [[nodiscard]] constexpr Shape item_of(NodeId id, int axis) const {
    return item_shape(program_.shape(id), axis, region_.items);
  }
  [[nodiscard]] constexpr Index item_stride(const Shape& shape, const i64* strides,
                                            int axis) const {
    return axis == no_axis ? 0 : strides[axis] * (shape[axis] / region_.items);
  }

  constexpr void compute(NodeId id, int axis) {
    List<Registers> operands;
    List<Shape> shapes;
    for (int i = 0; i < program_.operands(id).count; ++i) {
      const int own = operand_axis(program_, id, i, axis, region_.items);
      operands.push(registers_of(program_.operand(id, i), own));
      shapes.push(item_of(program_.operand(id, i), own));
    }
    writer_.is_sparse = program_[id].phase == ir::Phase::backward;
    places_.set(id, tensors_.push(result_of(id, item_of(id, axis), operands, shapes)));
  }

  constexpr Registers registers_of(NodeId id, int axis) {
    const bool is_known = partition_.roles[id].kind == NodeRole::known;
    if (places_.contains(id) && (!is_known || axis == no_axis)) return tensors_[places_[id]];
    planning::View view = partition_.views.of_node[id];
    // Neither is read through: one is a member elsewhere or has gaps, and the other may fail.
    if (partition_.roles[id].kind != NodeRole::view)
      view = {id, id, planning::dense, view.origin, 0};
    const Shape shape = item_of(id, axis);
    if (view.layout == planning::uniform) {
      const bool is_full = program_[view.root].op == Op::full;
      const ir::Fill fill = is_full ? passes::folding::element(program_, view.root, 0) : ir::Fill{};
      return Registers(static_cast<int>(shape.size()), writer_.constant(fill));
    }
    const planning::Layout layout =
        planning::layout_of(view, program_.shape(id), partition_.views.layouts);
    const Index stride = item_stride(program_.shape(id), layout.strides, axis);
    const List<Index> offsets = offsets_of(shape, layout.strides, view.offset);
    if (stride == 0 && partition_.roles[view.root].kind == NodeRole::known) {
      if (!places_.contains(view.root)) compute(view.root, no_axis);
      return picked(tensors_[places_[view.root]], offsets);
    }
    const int port = inputs.find(view.root) >= 0 ? inputs.find(view.root) : inputs.push(view.root);
    const DType dtype = program_.type(id).dtype;
    Registers loaded = Registers::of_size(offsets.size());
    for (int i = 0, end = offsets.size(); i < end; ++i)
      loaded.items[i] = writer_.load(dtype, port, offsets.items[i], stride);
    return loaded;
  }

  static constexpr Registers picked(const Registers& x, const List<Index>& offsets) {
    Registers y = Registers::of_size(offsets.size());
    for (int i = 0, end = offsets.size(); i < end; ++i) y.items[i] = x.items[offsets.items[i]];
    return y;
  }

  /// For each element of `shape`, the element of `from` that broadcasts to it.
  static constexpr List<Index> broadcast_offsets(const Shape& from, const Shape& shape) {
    const Shape dense = graphdsl::detail::strides_of(from);
    i64 strides[max_rank]{};
    graphdsl::detail::StridedView{from.extents, dense.extents, from.count}.broadcast(shape.count,
                                                                                     strides);
    return offsets_of(shape, strides);
  }

  /// The elements of `whole` that a slice of the shape `part` takes.
  static constexpr List<Index> slice_offsets(const Shape& whole, const Shape& part,
                                             ir::Stride slice) {
    Shape strides = graphdsl::detail::strides_of(whole);
    const Index first = slice.start * strides[slice.axis];
    strides[slice.axis] *= part[slice.axis] == 1 ? 1 : slice.step;
    return offsets_of(part, strides.extents, first);
  }

  static constexpr void place(Registers& y, const List<Index>& offsets, const Registers& x) {
    for (int i = 0, end = offsets.size(); i < end; ++i) y.items[offsets.items[i]] = x.items[i];
  }

  constexpr Registers result_of(NodeId id, const Shape& shape, List<Registers>& operands,
                                const List<Shape>& shapes) {
    const Op op = program_[id].op;
    if (is_elementwise(op) || op == Op::add_n || op == Op::broadcast) {
      for (int i = 0; i < operands.size(); ++i)
        if (operands[i].size() != shape.size())
          operands[i] = picked(operands[i], broadcast_offsets(shapes[i], shape));
      if (op == Op::broadcast) return operands[0];
      return elementwise(id, operands);
    }
    if (op == Op::reshape) return operands[0];
    if (op == Op::slice)
      return picked(operands[0],
                    slice_offsets(shapes[0], shape, program_.attributes<ir::Stride>(id)));
    if (op == Op::permute) return permuted(id, shape, operands[0], shapes[0]);
    if (op == Op::cumsum) return accumulated(program_.index(id), shape, operands[0]);
    if (op == Op::matmul) return product(id, shape, operands, shapes);
    if (is_reduction(op)) return reduced(id, shape, operands[0], shapes[0]);
    if (has_system_kernel(op)) return solved(id, shape, operands);
    return assembled(id, shape, operands, shapes);
  }

  constexpr Registers elementwise(NodeId id, const List<Registers>& operands) {
    const Op op = program_[id].op;
    const DType from = program_.type(program_.operand(id, op == Op::where ? 1 : 0)).dtype;
    const DType to = program_.type(id).dtype;
    Registers y = operands[0];
    const int* const b = operands.size() > 1 ? operands[1].data() : nullptr;
    const int* const c = operands.size() > 2 ? operands[2].data() : nullptr;
    for (int i = 0, end = y.size(); i < end; ++i) {
      int& x = y.items[i];
      x = op == Op::add_n
              ? writer_.apply(Op::add, to, to, writer_.apply(Op::add, to, to, x, b[i]), c[i])
              : writer_.apply(op, from, to, x, b != nullptr ? b[i] : 0, c != nullptr ? c[i] : 0);
    }
    return y;
  }

  [[nodiscard]] constexpr Registers permuted(NodeId id, const Shape& shape, const Registers& x,
                                             const Shape& from) const {
    const Shape dense = graphdsl::detail::strides_of(from);
    const auto permutation = program_.attributes<ir::Permutation>(id);
    i64 strides[max_rank]{};
    graphdsl::detail::StridedView{from.extents, dense.extents, from.count}.permute(
        permutation.source, strides);
    return picked(x, offsets_of(shape, strides));
  }

  /// A literal, a pad or a concat.
  constexpr Registers assembled(NodeId id, const Shape& shape, const List<Registers>& operands,
                                const List<Shape>& shapes) {
    const Op op = program_[id].op;
    Registers y(static_cast<int>(shape.size()), writer_.constant({0, 0}));
    if (op == Op::pad) {
      place(y, slice_offsets(shape, shapes[0], program_.attributes<ir::Stride>(id)), operands[0]);
    } else if (op == Op::concat) {
      ir::Stride part{program_.index(id), 0, 1};
      for (int i = 0; i < operands.size(); part.start += shapes[i++][part.axis])
        place(y, slice_offsets(shape, shapes[i], part), operands[i]);
    } else {
      using namespace passes::folding;
      for (int i = 0; i < y.size(); ++i)
        y[i] = writer_.constant(op == Op::iota ? held_as(program_.type(id).dtype, whole(i))
                                               : element(program_, id, i));
    }
    return y;
  }

  constexpr Registers reduced(NodeId id, const Shape& shape, const Registers& x,
                              const Shape& from) {
    const Op op = program_[id].op;
    const Op combine = op == Op::reduce_sum    ? Op::add
                       : op == Op::reduce_prod ? Op::mul
                       : op == Op::reduce_max  ? Op::maximum
                                               : Op::minimum;
    const DType dtype = program_.type(id).dtype;
    Registers y(static_cast<int>(shape.size()), -1);
    for (const int* term = x.data(); const Index offset : broadcast_offsets(shape, from)) {
      int& total = y.items[offset];
      total = total < 0 ? *term : writer_.apply(combine, dtype, dtype, total, *term);
      ++term;
    }
    return y;
  }

  constexpr Registers accumulated(int axis, const Shape& shape, Registers y) {
    const auto inner = static_cast<int>(shape.size(axis + 1, shape.count));
    for (int i = 0; i < y.size(); ++i)
      if (i / inner % shape[axis] != 0)
        y[i] = writer_.apply(Op::add, region_.lane, region_.lane, y[i - inner], y[i]);
    return y;
  }

  constexpr Registers product(NodeId id, const Shape& shape, const List<Registers>& operands,
                              const List<Shape>& shapes) {
    const auto [a_flipped, b_flipped] = program_.attributes<ir::Transposes>(id);
    const Index m = shape[-2];
    const Index n = shape[-1];
    const Index depth = shapes[0][a_flipped != 0 ? -2 : -1];
    const Index a_step = a_flipped != 0 ? m : 1;
    const Index b_step = b_flipped != 0 ? 1 : n;
    Registers y = Registers::of_size(static_cast<int>(shape.size()));
    for (int e = 0; e < y.size(); ++e) {
      const Index matrix = e / (m * n);
      const int* a =
          operands[0].data() + matrix * m * depth + e / n % m * (a_flipped != 0 ? 1 : depth);
      const int* b = operands[1].data() + matrix * n * depth + e % n * (b_flipped != 0 ? depth : 1);
      int sum = writer_.apply(Op::mul, region_.lane, region_.lane, *a, *b);
      for (Index k = 1; k < depth; ++k)
        sum = writer_.add_product(a[k * a_step], b[k * b_step], sum);
      y.items[e] = sum;
    }
    return y;
  }

  constexpr Registers solved(NodeId id, const Shape& shape, List<Registers>& operands) {
    const Op op = program_[id].op;
    const SystemForm form = system_form(program_, id);
    const Index count = shape.size(0, shape.count - 2);
    const Index given = form.side * form.columns;
    Registers& matrices = operands[operands.size() > 1 ? operands.size() - 2 : 0];
    Registers y = Registers::of_size(static_cast<int>(shape.size()));
    // A singular matrix must give NaN even where a derivative's terms are absent.
    writer_.is_sparse = false;
    for (Index i = 0; i < count; ++i) {
      const MatrixInRegisters a{&writer_, region_.lane,
                                matrices.data() + i * matrices.size() / count, form.side,
                                form.side};
      const MatrixInRegisters x{&writer_, region_.lane, y.data() + i * y.size() / count, form.side,
                                form.columns};
      graphdsl::detail::copy_elements(operands.back().data() + i * given, given, x.registers);
      if (op == Op::cholesky) SmallCholesky::run(a, x, form.triangle);
      if (op == Op::lu) SmallLu::run(a, x, form.triangle);
      if (op == Op::lu_solve) SmallLuSolve::run(a, x, form.triangle);
      if (op == Op::solve_triangular) SmallSolveTriangular::run(a, x, form.triangle);
    }
    return y;
  }

  const ir::Program& program_;
  const Partition& partition_;
  const Region& region_;
  Writer writer_;
  ir::NodeMap places_;  // In `tensors_`, of members and of the known nodes that they use.
  List<Registers> tensors_;
};

}  // namespace graphdsl::cpu::detail::straight
GRAPHDSL_IEEE_END
