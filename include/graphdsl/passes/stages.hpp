#pragma once

#include <graphdsl/passes/compact.hpp>
#include <graphdsl/passes/declarations.hpp>
#include <graphdsl/passes/effects.hpp>

namespace graphdsl::passes {

/// One step from a traced program to a finished one. `capture` gives each its own constant
/// evaluation, and so its own budget of steps; `build` runs them in a loop.
struct Stage {
  bool (*is_needed)(const ir::Program&);
  void (*run)(ir::Builder&);
};

constexpr bool always(const ir::Program&) { return true; }

constexpr void finish(ir::Builder& builder) {
  ir::Program& program = builder.program;
  require_valid_declarations(builder);
  if (program.options.drop_dead_code) drop_dead_code(program);
  assign_after_checks(program);
  compact(program);
  count_transfers(builder);
}

inline constexpr Stage stages[] = {
    {always, finish},
};

inline constexpr int stage_count = sizeof stages / sizeof(Stage);

}  // namespace graphdsl::passes
