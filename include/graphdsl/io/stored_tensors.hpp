#pragma once

#include <deque>
#include <filesystem>
#include <graphdsl/io/safetensors.hpp>
#include <graphdsl/io/safetensors_index.hpp>
#include <map>
#include <string>

namespace graphdsl::io::detail::safetensors {

/// The tensors of one file, of the shards of an index, or of a folder that holds either. Only the
/// headers are read at first.
class StoredTensors {
 public:
  struct File {
    Source source;
    Header header;
  };

  explicit StoredTensors(const std::filesystem::path& path) {
    std::error_code ignored;
    Source source{std::filesystem::is_directory(path, ignored) ? checkpoint_in(path) : path};
    if (is_index(source)) {
      open_shards(source);
    } else {
      const File& file = open(std::move(source));
      for (const auto& entry : file.header.entries) file_of_[entry.first] = &file;
    }
  }
  StoredTensors(const StoredTensors&) = delete;
  StoredTensors& operator=(const StoredTensors&) = delete;

  const std::deque<File>& files() const { return files_; }
  /// By the name of each tensor.
  const std::map<std::string, const File*, std::less<>>& file_of() const { return file_of_; }

  /// `safetensors.torch.save_model` stores tied weights once. Its metadata maps each name that it
  /// left out to the one that it kept.
  Metadata aliases() const {
    Metadata found = index_metadata_;
    for (const File& file : files_)
      found.insert(file.header.metadata.begin(), file.header.metadata.end());
    std::erase_if(found, [&](const auto& entry) {
      return file_of_.contains(entry.first) || !file_of_.contains(entry.second);
    });
    return found;
  }

  /// Each key of `wanted`, with the stored tensor that its value names.
  NamedTensors read(const std::map<std::string, std::string, std::less<>>& wanted) const {
    std::uint64_t bytes = 0;
    for (const auto& [name, stored] : wanted) {
      const File& file = *file_of_.at(stored);
      bytes += bytes_in_memory(file.source, file.header, stored);
      file.source.require_memory(bytes);
    }
    NamedTensors tensors;
    for (const auto& [name, stored] : wanted) {
      const File& file = *file_of_.at(stored);
      tensors[name] = read_tensor(file.source, file.header, stored);
    }
    return tensors;
  }

 private:
  const File& open(Source source) {
    Header header = read_header(source);
    files_.push_back({std::move(source), std::move(header)});
    return files_.back();
  }

  void open_shards(const Source& source) {
    Index index = read_index(source);
    index_metadata_ = std::move(index.metadata);
    std::map<std::filesystem::path, const File*> opened;
    for (const auto& [name, path] : index.shard_of) {
      const File*& file = opened[path];
      if (file == nullptr && !is_present(path))
        source.fail("names the shard {}, which is missing", quote(text_of(path)));
      if (file == nullptr) file = &open(Source{path});
      if (!file->header.entries.contains(name))
        source.fail("says that {} is in {}, but it is not", quote(name), quote(text_of(path)));
      file_of_[name] = file;
    }
    // As in transformers, a shard's tensors count whether or not the index lists them.
    for (const File& file : files_) {
      for (const auto& entry : file.header.entries) {
        if (index.shard_of.contains(entry.first) || file_of_.emplace(entry.first, &file).second)
          continue;
        source.fail("does not list {}, which is in several shards", quote(entry.first));
      }
    }
  }

  std::deque<File> files_;
  std::map<std::string, const File*, std::less<>> file_of_;
  Metadata index_metadata_;
};

}  // namespace graphdsl::io::detail::safetensors
