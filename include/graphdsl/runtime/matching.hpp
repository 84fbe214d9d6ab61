#pragma once

#include <graphdsl/runtime/declarations.hpp>
#include <graphdsl/runtime/host_tensor.hpp>
#include <vector>

// Whether tensors that are to be loaded fit a program's variables.
namespace graphdsl {

struct LoadOptions {
  /// If false, weights that are missing keep their values. A wrong shape is an error regardless,
  /// and so is data that matches nothing.
  bool strict = true;
  /// If false, a name that no variable has is an error.
  bool allow_extra = true;
};

struct LoadReport {
  std::vector<std::string> missing;  ///< Variables that were not given.
  std::vector<std::string> extra;    ///< Given names that no variable has.
};

namespace detail {

void list_names(Text& text, const char* heading, const auto& names) {
  for (const std::string& name : names)
    text << (&name == names.data() ? heading : ", ") << "'" << name << "'";
}

/// Throws an error that lists every name at fault. A template, so that only its users compile it.
/// The variables in `implied` may be missing.
template <class Tensors>
LoadReport match(const ir::Program& program, const Tensors& tensors, const LoadOptions& options,
                 const Tensors& implied) {
  LoadReport report;
  std::vector<typename Tensors::key_type> missing_state;
  std::map<typename Tensors::key_type, bool, std::less<>> used;
  Text faults;
  bool resumes = false;
  for (const ir::Variable& variable : program.variables) {
    if (variable.role >= ir::Role::constant) continue;
    const std::string_view name = program.text(variable.name);
    const auto found = tensors.find(name);
    if (found == tensors.end()) {
      if (implied.contains(name) || is_dispensable(variable, name)) continue;
      (variable.role == ir::Role::internal ? missing_state : report.missing).emplace_back(name);
      continue;
    }
    used[found->first] = true;
    resumes |= variable.role == ir::Role::internal;
    const TensorType& wanted = program.types[variable.type];
    const TensorType& given = found->second.type();
    if (wanted.shape != given.shape ||
        (wanted.dtype != given.dtype && !(is_float(wanted.dtype) && is_float(given.dtype)))) {
      faults << "\n  '" << name << "' is " << wanted << " but the data is " << given;
    }
  }
  if (resumes)
    report.missing.insert(report.missing.end(), missing_state.begin(), missing_state.end());
  for (const auto& entry : tensors)
    if (!used.contains(entry.first)) report.extra.push_back(entry.first);
  if (!options.strict && used.empty() && !report.missing.empty()) {
    faults << " the data has "
           << (tensors.empty() ? "no tensor" : "names like '" + report.extra.front() + "'")
           << ", where the program has names like '" << report.missing.front() << "'";
    report.extra.clear();
  }
  if (options.strict) list_names(faults, "\n  missing: ", report.missing);
  if (faults.empty() && (options.allow_extra || report.extra.empty())) return report;
  list_names(faults, "\n  not in the program: ", report.extra);
  throw_error<DataError>({"nothing was loaded:", faults});
}

}  // namespace detail
}  // namespace graphdsl
