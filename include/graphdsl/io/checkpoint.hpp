#pragma once

#include <filesystem>
#include <graphdsl/io/safetensors.hpp>
#include <graphdsl/runtime/any_session.hpp>
#include <string>
#include <vector>

// A session's variables in safetensors files.
namespace graphdsl::io {

struct LoadOptions {
  /// If false, weights that the file lacks keep their values. A wrong shape is an error regardless.
  bool strict = true;
  /// Only the tensors whose names start with `from` are read, and `to` takes its place.
  std::string from = {};
  std::string to = {};
  /// Tensors whose names in the file start with one of these are not read.
  std::vector<std::string> skip = {};
};

namespace detail {

/// The version changes when the names or the meaning of what `state()` holds do.
inline constexpr const char* state_version_key = "graphdsl.state_version";
inline constexpr const char* state_version = "1";

inline void require_known_version(const Source& source, const Metadata& metadata) {
  const auto version = metadata.find(state_version_key);
  if (version == metadata.end() || version->second == state_version) return;
  source.fail("holds a state of format version {}, and this graphdsl reads version {}",
              quote(version->second), state_version);
}

inline NamedTensors read_selected(const Source& source, const LoadOptions& options) {
  safetensors::Header header = safetensors::read_header(source);
  require_known_version(source, header.metadata);
  for (const std::string& prefix : options.skip)
    std::erase_if(header.entries,
                  [&](const auto& entry) { return entry.first.starts_with(prefix); });
  NamedTensors renamed;
  for (auto& [name, tensor] : safetensors::read(source, header, options.from))
    renamed.emplace(options.to + name.substr(options.from.size()), std::move(tensor));
  if (renamed.empty() && !options.from.empty())
    source.fail("has no tensor whose name starts with {}", quote(options.from));
  return renamed;
}

}  // namespace detail

/// Saves `session.weights()` atomically, as a file that PyTorch can load too.
inline void save_weights(const std::filesystem::path& path, const AnySession& session,
                         const Metadata& metadata = {}) {
  write_safetensors(path, session.weights(), metadata);
}

/// Saves `session.state()` atomically, with the version of its format among the metadata.
inline void save_state(const std::filesystem::path& path, const AnySession& session,
                       Metadata metadata = {}) {
  metadata[detail::state_version_key] = detail::state_version;
  write_safetensors(path, session.state(), metadata);
}

/// Loads weights or a state, converting between float types. On an error, which lists every name at
/// fault, nothing changes. The report has the names as they are after renaming.
inline LoadReport load(const std::filesystem::path& path, AnySession& session,
                       const LoadOptions& options = {}) {
  const NamedTensors tensors = detail::read_selected(detail::Source{path}, options);
  try {
    return session.load(tensors, {.strict = options.strict});
  } catch (const DataError& error) {
    throw FileError{path, error.what()};
  }
}

}  // namespace graphdsl::io
