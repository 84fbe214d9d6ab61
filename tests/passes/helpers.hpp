#pragma once

#include <graphdsl/dsl.hpp>
#include <string>
#include <support/backends.hpp>
#include <support/golden.hpp>

namespace graphdsl::testing {

/// Builds, and has the verifier look at the outcome.
template <class Fn>
Built checked_build(Fn fn, Options options = {}) {
  options.verify = true;
  return build(fn, options);
}

/// The message with which building fails, or an empty one.
template <class Fn>
doctest::String refusal(Fn fn, const Options& options = {}) {
  try {
    build(fn, options);
  } catch (const GraphError& error) {
    return error.what();
  }
  return "";
}

/// The first `count` elements along the first axis.
inline HostTensor first_rows(const HostTensor& tensor, i64 count) {
  return {{tensor.dtype(), tensor.shape().with(0, count)}, tensor.data()};
}

template <class Wanted>
int count_nodes(const Built& program, Wanted wanted) {
  int found = 0;
  for (ir::NodeId id = 1; id < program.graph().nodes.size(); ++id) found += wanted(id);
  return found;
}

inline std::vector<Shape> stashes(const Built& program) {
  std::vector<Shape> shapes;
  for (const ir::Variable& variable : program.graph().variables)
    if (program.graph().text(variable.name).starts_with("stash#"))
      shapes.push_back(program.graph().types[variable.type].shape);
  return shapes;
}

/// Names the nodes, other than copies and control flow, that read a value from another IPU.
inline std::string crossings_without_copy(const Built& program) {
  const ir::Program& graph = program.graph();
  std::string found;
  for (ir::NodeId id = 1; id < graph.nodes.size(); ++id) {
    const ir::Op op = graph[id].op;
    if (op == ir::Op::copy || op == ir::Op::result || is_control_flow(op)) continue;
    for (const ir::NodeId x : graph.operands(id))
      if (graph[x].op != ir::Op::parameter && graph.scope(x).ipu != graph.scope(id).ipu)
        found += detail::message(name_of(graph[x].op), " on ", graph.scope(x).ipu, " to ",
                                 name_of(op), " on ", graph.scope(id).ipu, "; ")
                     .view();
  }
  return found;
}

inline void check_all_match(const NamedTensors& actual, const NamedTensors& expected,
                            Tolerance tolerance = {}) {
  REQUIRE(actual.size() == expected.size());
  for (const auto& entry : expected) {
    INFO(entry.first);
    CHECK(matches(actual.at(entry.first), entry.second, tolerance));
  }
}

}  // namespace graphdsl::testing
