#pragma once

#include <algorithm>
#include <filesystem>
#include <graphdsl/io/safetensors_header.hpp>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

// Sharded checkpoints as Hugging Face writes them: an index names the file of each tensor.
namespace graphdsl::io::detail::safetensors {

struct Index {
  std::map<std::string, std::filesystem::path, std::less<>> shard_of;
  Metadata metadata;  ///< The values that are text.
};

inline bool is_index(const Source& source) {
  return source.path().extension() == ".json" && source.foreign_format() != "a safetensors file";
}

inline bool is_present(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

/// A shard may be a link that leads anywhere, as in Hugging Face's cache, but its name may not.
inline std::filesystem::path shard_path(const Source& index, std::string_view tensor,
                                        const nlohmann::json& given) {
  if (!given.is_string() || given.get_ref<const std::string&>().empty())
    index.fail("the shard of {} is not a file name", quote(tensor));
  const auto& text = given.get_ref<const std::string&>();
  const std::filesystem::path name = path_of(text);
  if (name.has_root_path() || std::count(name.begin(), name.end(), "..") > 0 ||
      text.find('\0') != std::string::npos) {
    index.fail("the shard {} of {} must be a path within the index's folder", quote(text),
               quote(tensor));
  }
  std::filesystem::path beside = index.path().parent_path() / name.lexically_normal();
  if (is_present(beside)) return beside;
  // The index may itself be a link into the folder of its shards.
  std::error_code error;
  const auto beside_target = std::filesystem::canonical(index.path(), error).parent_path() / name;
  return !error && is_present(beside_target) ? beside_target : beside;
}

inline nlohmann::json parse_index(const Source& source) {
  if (source.size() > max_header_bytes)
    source.fail("is too large for an index: {} bytes, of {} allowed", source.size(),
                max_header_bytes);
  try {
    return nlohmann::json::parse(source.text(0, source.size()));
  } catch (const nlohmann::json::exception& error) {
    const std::string_view format = source.foreign_format();
    if (!format.empty() && format != "JSON text")
      source.fail("is not an index of shards: it is {}", format);
    const std::string_view cause = error.what();
    source.fail("is not valid JSON in UTF-8: {}",
                printable(cause.substr(cause.find(' ') + 1), 200));
  }
}

inline Index read_index(const Source& source) {
  const nlohmann::json document = parse_index(source);
  const auto map = document.find("weight_map");
  if (map == document.end() || !map->is_object() || map->empty())
    source.fail("is not an index of shards: it has no 'weight_map' from tensors to files");
  Index index;
  for (const auto& entry : map->items())
    index.shard_of[entry.key()] = shard_path(source, entry.key(), entry.value());
  if (const auto metadata = document.find("metadata"); metadata != document.end())
    for (const auto& entry : metadata->items())
      if (entry.value().is_string()) index.metadata[entry.key()] = entry.value().get<std::string>();
  return index;
}

/// Those of a folder's files whose names end with `suffix`, or "model" + `suffix` alone.
inline std::vector<std::string> candidates_in(const std::filesystem::path& folder,
                                              const std::string& suffix) {
  if (is_present(folder / ("model" + suffix))) return {"model" + suffix};
  std::error_code error;
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator{folder, error}) {
    const std::string name = text_of(entry.path().filename());
    if (name.ends_with(suffix) && !name.starts_with('.')) names.push_back(name);
  }
  if (error) throw FileError{folder, "cannot be listed: " + error.message()};
  std::sort(names.begin(), names.end());
  return names;
}

/// Saving one file over a sharded checkpoint removes the shards and leaves their index.
inline bool has_other_shards(const std::filesystem::path& index,
                             const std::filesystem::path& single) {
  const auto shard_of = read_index(Source{index}).shard_of;
  return std::any_of(shard_of.begin(), shard_of.end(), [&](const auto& entry) {
    return entry.second != single && is_present(entry.second);
  });
}

/// The index or the single file that stands for a folder.
inline std::filesystem::path checkpoint_in(const std::filesystem::path& folder) {
  std::vector<std::string> names = candidates_in(folder, ".safetensors.index.json");
  if (auto single = folder / "model.safetensors"; !names.empty() && is_present(single)) {
    if (!has_other_shards(folder / path_of(names[0]), single)) return single;
    names.push_back(text_of(single.filename()));
  } else if (names.empty()) {
    names = candidates_in(folder, ".safetensors");
    if (!names.empty() && names[0].find("-of-0") != std::string::npos)
      throw FileError{folder, fmt::format("has the shard {} but no index of shards, such as "
                                          "'model.safetensors.index.json'",
                                          quote(names[0]))};
  }
  if (names.empty())
    throw FileError{folder, "is a folder with no .safetensors file and no index of shards"};
  if (names.size() > 1)
    throw FileError{folder, fmt::format("holds both {} and {}; give the path of the one to load",
                                        quote(names[0]), quote(names[1]))};
  return folder / path_of(names[0]);
}

}  // namespace graphdsl::io::detail::safetensors
