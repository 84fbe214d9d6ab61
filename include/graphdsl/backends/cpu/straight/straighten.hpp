#pragma once

#include <graphdsl/backends/cpu/straight/scalarize.hpp>
#include <graphdsl/ir/freeze.hpp>
#include <graphdsl/passes/compact.hpp>

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::cpu::detail::straight {

/// Whether a node would compute the same few elements on each run, as an identity matrix does.
constexpr bool is_foldable(const ir::Program& program, const Partition& partition, NodeId id) {
  return partition.roles[id].kind == NodeRole::known && !is_literal(program[id].op) &&
         program.shape(id).size() <= passes::folding::most_elements;
}

/// Puts one node in the place of each region. Members that others need become its results.
class Straightener {
 public:
  constexpr Straightener(const ir::Program& source, ir::Builder& builder)
      : source_{source}, builder_{builder} {}

  constexpr void run() {
    extension_ = builder_.program.extensions.push(&extension);
    for (int body = 0; body < source_.bodies.size(); ++body) rewrite(body);
    passes::compact(builder_.program);
  }

 private:
  /// Goes backwards, so that all who need a member have said so before its code is written.
  constexpr void rewrite(int body) {
    for (const NodeId id : source_.bodies[body].results) needed_[id] = true;
    List<NodeId> reversed;
    for (List<int> left = partition_.orders[body]; !left.empty();) {
      const int entry = left.pop();
      if (entry < 0) {
        replace(partition_.regions[~entry], reversed);
      } else if (needed_[entry] || partition_.roles[entry].kind == NodeRole::step) {
        reversed.push(entry);
        if (is_foldable(source_, partition_, entry) && fold(entry)) continue;
        for (const NodeId x : source_.operands(entry)) needed_[x] = true;
      }
    }
    List<NodeId>& order = builder_.program.bodies[body].order;
    order.clear();
    while (!reversed.empty()) order.push(reversed.pop());
  }

  constexpr bool fold(NodeId id) {
    ir::Program& program = builder_.program;
    const DType dtype = source_.type(id).dtype;
    Region empty;
    empty.lane = dtype == DType::f32 ? dtype : DType::f64;
    const List<ir::Fill> elements = Scalarizer{source_, partition_, empty}.fold(id);
    if (elements.empty()) return false;
    ir::Node& node = program.nodes[id];
    node.op = Op::constant;
    node.operands.count = 0;
    node.attributes = builder_.pack(ir::Data{program.data.size()});
    for (const ir::Fill element : elements)
      passes::folding::append_element(program, dtype, element);
    return true;
  }

  constexpr void replace(const Region& region, List<NodeId>& reversed) {
    ir::Program& program = builder_.program;
    List<NodeId> outputs;
    for (const NodeId id : region.members)
      if (needed_[id]) outputs.push(id);
    if (outputs.empty()) return;
    Scalarizer scalarizer{source_, partition_, region};
    const List<Instruction> code = scalarizer.write(outputs);
    for (const NodeId id : scalarizer.inputs) needed_[id] = true;

    ir::Node node = source_[region.members[0]];
    node.op = Op::custom_several;
    node.type = 0;
    node.operands = {program.operand_pool.append(scalarizer.inputs), scalarizer.inputs.size()};
    node.attributes =
        builder_.pack(Header{extension_, static_cast<i64>(region.lane), region.items, code.size()});
    for (const Instruction& instruction : code)
      node.attributes.count += builder_.pack(instruction).count;
    const NodeId whole = program.nodes.push(node);
    for (int i = outputs.size() - 1; i >= 0; --i) {
      ir::Node& result = program.nodes[outputs[i]];
      result.op = Op::result;
      result.operands = {program.operand_pool.push(whole), 1};
      result.attributes = builder_.pack(ir::Index{i});
      reversed.push(outputs[i]);
    }
    reversed.push(whole);
  }

  const ir::Program& source_;
  ir::Builder& builder_;
  const Partition partition_ = find_regions(source_);
  List<bool> needed_ = List<bool>::of_size(source_.nodes.size());
  int extension_ = 0;
};

/// A quick test, which spares most large programs the search.
constexpr bool may_have_regions(const ir::Program& program) {
  constexpr int most_nodes = 1500;
  if (program.nodes.size() > most_nodes) return false;
  if (program.bodies.size() > 1 || !has_large_product(program)) return true;
  for (const TensorType& type : program.types)
    if (type.shape[-1] > 1 && type.shape[-1] < wide_extent / 2 &&
        type.shape.size() >= 2 * wide_extent)
      return true;
  return false;
}

template <const ir::Program& P>
constexpr bool has_regions() {
  auto find =
      find_regions;  // Not a constant, or GCC would evaluate the call again when it optimises.
  return may_have_regions(P) && !find(P).regions.empty();
}

template <const ir::Program& P>
concept HasRegions =
    graphdsl::detail::Evaluable<has_regions<P>> && graphdsl::detail::result_of<has_regions<P>>;

template <const ir::Program& P>
struct Straightened {
  static constexpr ir::Program start() { return P; }
  static constexpr void write(ir::Builder& builder) { Straightener{P, builder}.run(); }
};

/// `P` with straight-line code. Each round is one evaluation, and their number bounds the time that
/// compiling takes. What is left over, or passes the compiler's limits, runs as loops.
template <const ir::Program& P, int Rounds = 2>
constexpr const ir::Program& straightened() {
  if constexpr (Rounds == 0) {
    return P;
  } else if constexpr (!HasRegions<P>) {
    return P;
  } else if constexpr (ir::Freezable<Straightened<P>>) {
    return straightened<ir::frozen<Straightened<P>>, Rounds - 1>();
  } else {
    return P;
  }
}

}  // namespace graphdsl::cpu::detail::straight
GRAPHDSL_IEEE_END
