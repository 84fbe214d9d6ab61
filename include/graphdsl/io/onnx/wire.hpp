#pragma once

#include <graphdsl/core/format.hpp>

#include <bit>
#include <cstring>
#include <graphdsl/io/onnx/fields.hpp>
#include <protozero/pbf_reader.hpp>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace graphdsl::onnx::detail {

static_assert(std::endian::native == std::endian::little, "ONNX import needs a little-endian host");

/// A fault in a file. The reader adds the file's name before a user sees it.
struct Malformed : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The fields of one protobuf message. It checks wire types, which protozero only asserts.
template <class Field>
class Message {
 public:
  Message(std::string_view bytes, const char* name)
      : reader_{bytes.data(), bytes.size()}, name_{name} {}

  bool next() { return reader_.next(); }
  Field field() const { return static_cast<Field>(reader_.tag()); }
  void skip() { reader_.skip(); }

  i64 integer() {
    expect(Wire::varint);
    return reader_.get_int64();
  }
  std::string_view bytes() {
    expect(Wire::length_delimited);
    const protozero::data_view view = reader_.get_view();
    return {view.data(), view.size()};
  }

  /// Appends one value of a repeated field, or all of them if it is packed.
  void append(std::vector<i64>& values) {
    if (!reader_.has_wire_type(Wire::length_delimited)) return values.push_back(integer());
    for (const i64 value : reader_.get_packed_int64()) values.push_back(value);
  }
  template <std::floating_point T>
  void append(std::vector<T>& values) {
    if (reader_.has_wire_type(Wire::length_delimited)) {
      const std::string_view packed = bytes();
      if (packed.size() % sizeof(T) != 0) throw Malformed{"a list of floats ends within a float"};
      const std::size_t before = values.size();
      values.resize(before + packed.size() / sizeof(T));
      if (!packed.empty()) std::memcpy(values.data() + before, packed.data(), packed.size());
    } else {
      expect(sizeof(T) == 4 ? Wire::fixed32 : Wire::fixed64);
      values.push_back(static_cast<T>(sizeof(T) == 4 ? reader_.get_float() : reader_.get_double()));
    }
  }

 private:
  using Wire = protozero::pbf_wire_type;

  void expect(Wire wanted) const {
    if (reader_.has_wire_type(wanted)) return;
    throw Malformed{fmt::format("field {} of {} has wire type {} instead of {}", reader_.tag(),
                                name_, static_cast<int>(reader_.wire_type()),
                                static_cast<int>(wanted))};
  }

  protozero::pbf_reader reader_;
  const char* name_;
};

}  // namespace graphdsl::onnx::detail
