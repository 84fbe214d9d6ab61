#pragma once

#include <algorithm>
#include <filesystem>
#include <graphdsl/backends/ipu/cycles.hpp>
#include <graphdsl/backends/ipu/lowering/compiler.hpp>
#include <graphdsl/backends/ipu/memory.hpp>
#include <graphdsl/backends/ipu/report/json.hpp>
#include <graphdsl/backends/ipu/report/overflow.hpp>
#include <graphdsl/backends/ipu/report/page.hpp>
#include <graphdsl/core/format.hpp>
#include <graphdsl/files/atomic_file.hpp>
#include <graphdsl/passes/lower.hpp>
#include <memory>
#include <string>
#include <utility>

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::ipu {

/// A program that needs more memory on some tile than the tile has.
class OutOfMemory : public UnsupportedError {
 public:
  using UnsupportedError::UnsupportedError;
};

/// A tile program with its memory plan, whether or not it fits. It holds no tensors. Copies
/// share it.
class Compiled {
 public:
  Compiled(ir::Program source, detail::TileProgram program)
      : shared_(std::make_shared<const Shared>(std::move(source), std::move(program))) {}

  /// The program that was compiled, once composites had been expanded.
  [[nodiscard]] const ir::Program& source() const { return shared_->source; }
  [[nodiscard]] const detail::TileProgram& tile_program() const { return shared_->program; }
  [[nodiscard]] const detail::MemoryPlan& memory_plan() const { return shared_->plan; }

  /// For each tile, IPU after IPU.
  [[nodiscard]] const std::vector<MemoryUse>& tiles() const { return shared_->plan.tiles; }
  [[nodiscard]] const MemoryUse& fullest_tile() const {
    return tiles()[detail::fullest_tile(shared_->plan, 0, tiles().size())];
  }
  [[nodiscard]] MemoryUse total_memory() const {
    MemoryUse total;
    for (const MemoryUse& tile : tiles()) total += tile;
    return total;
  }

  [[nodiscard]] bool fits() const {
    return fullest_tile().total() <= tile_program().target.tile_bytes;
  }
  /// Where and why it overflows, and what would help. Empty if it fits.
  [[nodiscard]] std::string overflow() const {
    return detail::explain_overflow(shared_->program, shared_->plan);
  }
  void require_fit() const {
    if (!fits()) throw OutOfMemory{overflow()};
  }

  /// An estimate for one run, from its start until the last IPU is done.
  [[nodiscard]] i64 cycles() const { return detail::CycleEstimator{tile_program()}.elapsed(); }
  /// Estimates of what each IPU spends in one run, apart from waiting for others.
  [[nodiscard]] std::vector<Cycles> cycles_by_ipu() const {
    std::vector<Cycles> spent(tile_program().target.ipus);
    detail::CycleEstimator{tile_program()}.for_each_step(
        [&](const detail::Step&, int ipu, const Cycles& cycles, i64 times) {
          spent[ipu].add(cycles, times);
        });
    return spent;
  }

  [[nodiscard]] std::string json() const {
    return detail::report_json(shared_->program, shared_->plan);
  }
  [[nodiscard]] std::string html() const { return detail::report_page(json()); }

  /// As JSON or as a page, by the path's extension. The save is atomic.
  void write_report(const std::filesystem::path& path) const {
    if (path.extension() != ".json" && path.extension() != ".html") {
      throw Error{fmt::format("the name of the report '{}' must end in .json or .html",
                              io::detail::text_of(path))};
    }
    io::detail::write_file(path, path.extension() == ".json" ? json() : html());
  }

 private:
  struct Shared {
    Shared(ir::Program lowered, detail::TileProgram compiled)
        : source(std::move(lowered)), program(std::move(compiled)), plan(program) {}
    ir::Program source;
    detail::TileProgram program;
    detail::MemoryPlan plan;
  };
  std::shared_ptr<const Shared> shared_;
};

namespace detail {

inline void require_valid(const Target& target, const Options& options) {
  const auto require = [](bool holds, std::string_view rule) {
    if (!holds) throw UnsupportedError{rule};
  };
  require(target.ipus >= 0 && target.tiles >= 1 && target.tile_bytes >= 1,
          "an IPU target needs at least one tile, some memory, and no negative number of IPUs");
  require(target.tile_bytes <= std::numeric_limits<i32>::max(),
          "an IPU's tile can have at most 2 GiB");
  require(options.partials == DType::f16 || options.partials == DType::f32,
          "an IPU's partials are f16 or f32");
  require(options.memory_proportion > 0 && options.memory_proportion <= 1,
          "the memory proportion must be above 0 and at most 1");
  require(options.min_tile_bytes >= 1, "min_tile_bytes must be at least 1");
}

/// Refuses what the target cannot do, and gives the number of IPUs that the program uses.
inline int require_supported(const ir::Program& program, const Target& target) {
  using graphdsl::detail::message;
  using graphdsl::detail::where;
  const auto require_dtype = [](DType dtype, std::string_view what, Site site) {
    if (has_dtype(dtype)) return;
    throw UnsupportedError{
        message("the IPU has no ", dtype, ", which ", what, where(site), " needs; use f32 or f16")};
  };
  for (const ir::Variable& variable : program.variables) {
    require_dtype(program.types[variable.type].dtype,
                  message("the variable '", program.text(variable.name), "'"), variable.site);
  }
  int used = 1;
  for (const ir::Body& body : program.bodies) {
    for (const ir::NodeId id : body.order) {
      const ir::Node& node = program[id];
      require_dtype(program.type(id).dtype, ir::name_of(node.op), node.site());
      used = std::max(used, program.scope(id).ipu + 1);
      if (target.ipus == 0 || used <= target.ipus) continue;
      throw UnsupportedError{message(ir::name_of(node.op), where(node.site()), " is placed on IPU ",
                                     used - 1, " but the target has ", target.ipus,
                                     "; use with_ipus")};
    }
  }
  return used;
}

}  // namespace detail

/// Compiles for a target without running anything or allocating any tensor.
inline Compiled compile(const ir::Program& program, Target target = mk2,
                        const Options& options = {}) {
  detail::require_valid(target, options);
  ir::Program lowered = program;
  graphdsl::detail::ir::Builder builder{lowered};
  detail::passes::lower(builder, detail::has_vertex);
  target.ipus = std::max(target.ipus, detail::require_supported(lowered, target));
  detail::TileProgram tiles = detail::Compiler{lowered, target, options}.compile();
  return Compiled{std::move(lowered), std::move(tiles)};
}

/// For the result of `gd::capture` or `gd::build`.
template <class Program>
  requires requires(const Program& program) { program.graph(); }
Compiled compile(const Program& program, const Target& target = mk2, const Options& options = {}) {
  return compile(program.graph(), target, options);
}

}  // namespace graphdsl::ipu
GRAPHDSL_IEEE_END
