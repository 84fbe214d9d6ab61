#pragma once

#include <graphdsl/passes/rewrite.hpp>

namespace graphdsl::detail::passes {

/// Where a node runs. -1 leaves it to the node's caller.
struct Place {
  int ipu = -1;
  int stage = -1;

  constexpr bool operator==(const Place&) const = default;
};

constexpr Place place_of(const ir::Scope& scope) { return {scope.ipu, scope.stage}; }

/// Makes scopes that differ from existing ones only in their place, each one once.
class ScopeMover {
 public:
  constexpr explicit ScopeMover(ir::Program& program)
      : program_{program}, next_(program.scopes.size(), 0) {}

  constexpr int moved(int scope, Place place) {
    for (; place_of(program_.scopes[scope]) != place; scope = next_[scope]) {
      if (next_[scope] != 0) continue;
      ir::Scope variant = program_.scopes[scope];
      variant.ipu = place.ipu, variant.stage = place.stage;
      next_.push(0);
      next_[scope] = program_.scopes.push(variant);
    }
    return scope;
  }

  constexpr void move(NodeId id, Place place) {
    program_.nodes[id].scope = moved(program_[id].scope, place);
  }

 private:
  ir::Program& program_;
  Vec<int> next_;
};

/// The places that the nodes of one body name, in the order in which they first appear.
constexpr Vec<Place> places_in(const ir::Program& program, const ir::Body& body) {
  Vec<Place> places;
  int last_scope = -1;
  const ir::Node* nodes = program.nodes.data();
  for (const NodeId id : body.order) {
    if (nodes[id].scope == last_scope) continue;
    last_scope = nodes[id].scope;
    const Place place = place_of(program.scope(id));
    if (place != Place{} && places.find(place) < 0) places.push(place);
  }
  return places;
}

/// The place of each forward stage, once every node of body 0 has one.
constexpr Vec<Place> forward_stages(const ir::Program& program) {
  Vec<Place> stages(1, {});
  for (const Place place : places_in(program, program.bodies[0])) {
    if (place.stage >= stages.size()) stages.resize(place.stage + 1);
    if (place.stage >= 0) stages[place.stage] = place;
  }
  return stages;
}

}  // namespace graphdsl::detail::passes
