#pragma once

#include <graphdsl/core/throw.hpp>
#include <graphdsl/ir/name_index.hpp>
#include <graphdsl/runtime/declarations.hpp>
#include <memory>

// Names that are given as strings.
namespace graphdsl::detail {

/// A program, and where each of its names is. An unknown name is a DataError.
class Directory {
 public:
  GRAPHDSL_COLD explicit Directory(std::shared_ptr<const ir::Program> program)
      : program_{std::move(program)} {}

  const ir::Program& program() const { return *program_; }

  int input(std::string_view name) const { return find(inputs_, program_->inputs, "input", name); }

  int output(std::string_view name) const {
    return find(outputs_, program_->outputs, "output", name);
  }

  int variable(std::string_view name) const {
    return find(variables_, program_->variables, "variable or constant", name);
  }

 private:
  template <class Declaration>
  int find(const ir::NameIndex& names, const Vec<Declaration>& declared, const char* kind,
           std::string_view name) const {
    const int index = names.find(name);
    if (index < 0) throw_error<DataError>({no_such_name(*program_, declared, kind, name)});
    return index;
  }

  std::shared_ptr<const ir::Program> program_;
  ir::NameIndex inputs_{*program_, program_->inputs};
  ir::NameIndex outputs_{*program_, program_->outputs};
  ir::NameIndex variables_{*program_, program_->variables};
};

}  // namespace graphdsl::detail
