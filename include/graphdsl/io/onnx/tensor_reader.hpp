#pragma once

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <graphdsl/io/file.hpp>
#include <graphdsl/io/onnx/model.hpp>
#include <graphdsl/io/onnx/wire.hpp>

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::onnx::detail {

/// Where a tensor's bytes are, when they are not in the model's file.
struct ExternalRange {
  std::string location;
  std::uintmax_t offset = 0;
  std::optional<std::uintmax_t> length;
};

/// Reads external data, and only from the model's folder.
class ExternalData {
 public:
  ExternalData() = default;
  explicit ExternalData(std::filesystem::path model) : model_{std::move(model)} {}

  HostTensor read(const ExternalRange& range, const TensorType& type) {
    const std::filesystem::path file = resolve(range.location);
    const io::detail::Source source{file};
    if (const std::string_view format = source.foreign_format();
        io::detail::is_placeholder(format)) {
      throw Malformed{fmt::format("its external data '{}' is {}", range.location, format)};
    }
    const std::uintmax_t size = source.size();
    const auto needed = static_cast<std::uintmax_t>(type.bytes());
    if (range.length.value_or(needed) != needed) {
      throw Malformed{fmt::format("{} takes {} bytes but its external data has {}", to_string(type),
                                  needed, *range.length)};
    }
    if (range.offset > size || needed > size - range.offset) {
      throw Malformed{fmt::format("it needs {} bytes at offset {} of '{}', which has {}", needed,
                                  range.offset, range.location, size)};
    }
    taken_[file] += needed;
    if (taken_[file] / max_reuse > size) {
      throw Malformed{fmt::format("tensors claim more than {} times the size of '{}'", max_reuse,
                                  range.location)};
    }
    HostTensor tensor{type};
    source.read(range.offset, tensor.data(), tensor.byte_count());
    return tensor;
  }

 private:
  /// Tied weights may share bytes, but a small file must not fill the memory that way.
  static constexpr std::uintmax_t max_reuse = 8;

  static bool is_within(const std::filesystem::path& file, const std::filesystem::path& folder) {
    return std::ranges::mismatch(folder, file).in1 == folder.end();
  }

  std::filesystem::path resolve(const std::string& location) const {
    namespace fs = std::filesystem;
    if (model_.empty()) throw Malformed{"it has external data, so read the model from its file"};
    const auto outside = [&] {
      return Malformed{
          fmt::format("its external data '{}' is outside the model's folder", location)};
    };
    const fs::path relative = io::detail::path_of(location).lexically_normal();
    if (relative.empty() || location.find('\0') != std::string::npos) {
      throw Malformed{"its external data has no valid location"};
    }
    if (relative.has_root_path() || *relative.begin() == "..") throw outside();

    // The data lie beside the model itself or else, as in a download cache that links both into one
    // folder of blobs, beside a link to it.
    const std::vector<fs::path> links = io::detail::link_chain(fs::absolute(model_));
    std::error_code error;
    const fs::path home = fs::canonical(links.back().parent_path(), error);
    for (auto link = links.rbegin(); link != links.rend() && !home.empty(); ++link) {
      const fs::path folder = fs::canonical(link->parent_path(), error);
      if (error) continue;
      fs::path file = fs::canonical(folder / relative, error);
      if (error) continue;
      if (is_within(file, folder) || is_within(file, home)) return file;
      throw outside();
    }
    throw Malformed{
        fmt::format("cannot read its external data '{}': {}", location, error.message())};
  }

  std::filesystem::path model_;
  std::map<std::filesystem::path, std::uintmax_t> taken_;
};

/// The fields of a TensorProto. Memory is taken for the elements only once they are known to exist.
class TensorReader {
 public:
  explicit TensorReader(std::string_view bytes) {
    for (Message<TensorField> in{bytes, "a tensor"}; in.next();) {
      switch (in.field()) {
        case TensorField::dims: in.append(extents_); break;
        case TensorField::data_type: code_ = in.integer(); break;
        case TensorField::segment: throw Malformed{"segmented tensors are not supported"};
        case TensorField::float_data: in.append(floats_); break;
        case TensorField::int32_data:
        case TensorField::int64_data: in.append(integers_); break;
        case TensorField::name: name_ = in.bytes(); break;
        case TensorField::raw_data: raw_ = in.bytes(); break;
        case TensorField::double_data: in.append(doubles_); break;
        case TensorField::external_data: read_entry(in.bytes()); break;
        case TensorField::data_location: is_external_ = in.integer() == 1; break;
        default: in.skip();
      }
    }
  }

  Tensor finish(ExternalData& external) const {
    const std::optional<DType> dtype = dtype_for(code_);
    if (!dtype) return {name_, {}, std::string{name_of_code(code_)}};
    if (extents_.size() > max_rank) return {name_, {}, fmt::format("rank {}", extents_.size())};
    try {
      const TensorType type{*dtype, Shape::of(extents_)};
      if (!type.shape.is_valid()) {
        throw Malformed{fmt::format("the shape {} has a negative extent or is too large",
                                    to_string(type.shape))};
      }
      HostTensor value = is_external_ ? external.read(range_, type) : stored(type);
      if (type.dtype == DType::boolean) {
        for (std::byte& byte : std::span{value.data(), value.byte_count()})
          byte = std::byte{byte != std::byte{}};
      }
      return {name_, std::move(value), {}};
    } catch (const Malformed& fault) {
      throw Malformed{fmt::format("tensor '{}': {}", name_, fault.what())};
    }
  }

 private:
  void read_entry(std::string_view bytes) {
    std::string_view key;
    std::string_view value;
    for (Message<EntryField> in{bytes, "an external data entry"}; in.next();) {
      switch (in.field()) {
        case EntryField::key: key = in.bytes(); break;
        case EntryField::value: value = in.bytes(); break;
        default: in.skip();
      }
    }
    if (key == "location") range_.location = value;
    if (key != "offset" && key != "length") return;
    std::uintmax_t number = 0;
    const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), number);
    if (error != std::errc{} || end != value.data() + value.size()) {
      throw Malformed{fmt::format("the {} of external data, '{}', is not a count", key, value)};
    }
    if (key == "offset") range_.offset = number;
    if (key == "length") range_.length = number;
  }

  HostTensor stored(const TensorType& type) const {
    const auto require = [&](std::size_t given, i64 needed, const char* unit) {
      if (given == static_cast<std::size_t>(needed)) return;
      throw Malformed{
          fmt::format("{} takes {} {} but the file has {}", to_string(type), needed, unit, given)};
    };
    const i64 count = type.shape.size();
    if (raw_) {
      require(raw_->size(), type.bytes(), "bytes");
      return {type, raw_->data()};
    }
    if (type.dtype == DType::f32) {
      require(floats_.size(), count, "values");
      return {type, floats_.data()};
    }
    if (type.dtype == DType::f64) {
      require(doubles_.size(), count, "values");
      return {type, doubles_.data()};
    }
    // Every other dtype is the low bytes of an integer, 16-bit floats included.
    require(integers_.size(), count, "values");
    HostTensor tensor{type};
    const auto width = static_cast<std::size_t>(size_of(type.dtype));
    for (std::size_t i = 0; i < integers_.size(); ++i)
      std::memcpy(tensor.data() + i * width, &integers_[i], width);
    return tensor;
  }

  std::string name_;
  i64 code_ = 0;
  std::vector<i64> extents_;
  std::optional<std::string_view> raw_;
  std::vector<f32> floats_;
  std::vector<f64> doubles_;
  std::vector<i64> integers_;
  bool is_external_ = false;
  ExternalRange range_;
};

}  // namespace graphdsl::onnx::detail
GRAPHDSL_IEEE_END
