#pragma once

#include <filesystem>
#include <graphdsl/files/text.hpp>
#include <graphdsl/io/file.hpp>
#include <graphdsl/io/onnx/model.hpp>
#include <graphdsl/io/onnx/tensor_reader.hpp>
#include <graphdsl/io/onnx/wire.hpp>

GRAPHDSL_IEEE_BEGIN
namespace graphdsl::onnx {
namespace detail {

/// Protobuf's own limit. A larger model keeps its weights as external data, which has none.
inline constexpr std::uintmax_t max_file_size = (std::uintmax_t{1} << 31) - 1;

class ModelReader {
 public:
  explicit ModelReader(ExternalData external) : external_{std::move(external)} {}

  Model model(std::string_view bytes) {
    Model model;
    bool has_graph = false;
    bool has_opset = false;
    for (Message<ModelField> in{bytes, "the model"}; in.next();) {
      switch (in.field()) {
        case ModelField::ir_version: model.ir_version = in.integer(); break;
        case ModelField::producer_name: model.producer = in.bytes(); break;
        case ModelField::opset_import:
          opset(in.bytes(), model.opset);
          has_opset = true;
          break;
        case ModelField::functions: add(model.functions, function(in.bytes())); break;
        case ModelField::graph:
          if (std::exchange(has_graph, true)) throw Malformed{"it has two graphs"};
          model.graph = graph(in.bytes(), 0);
          break;
        default: in.skip();
      }
    }
    if (!has_graph) throw Malformed{"it has no graph"};
    if (!has_opset) throw Malformed{"it names no opset"};
    return model;
  }

 private:
  /// A record takes two bytes in a file and a hundred times that in memory, so they are counted.
  template <class T, class From>
  void add(std::vector<T>& records, From&& record) {
    if (++records_ > max_records) {
      throw Malformed{
          fmt::format("it has more than {} nodes, attributes, tensors and names", max_records)};
    }
    records.emplace_back(std::forward<From>(record));
  }

  static std::string_view domain(std::string_view name) { return name == "ai.onnx" ? "" : name; }

  static void opset(std::string_view bytes, i64& standard) {
    std::string_view name;
    i64 version = 0;
    for (Message<OpsetField> in{bytes, "an opset"}; in.next();) {
      switch (in.field()) {
        case OpsetField::domain: name = domain(in.bytes()); break;
        case OpsetField::version: version = in.integer(); break;
        default: in.skip();
      }
    }
    if (name.empty()) standard = version;
  }

  Graph graph(std::string_view bytes, int depth) {
    if (depth > max_nesting) {
      throw Malformed{fmt::format("its graphs are nested more than {} deep", max_nesting)};
    }
    Graph graph;
    for (Message<GraphField> in{bytes, "a graph"}; in.next();) {
      switch (in.field()) {
        case GraphField::node: add(graph.nodes, node(in.bytes(), depth)); break;
        case GraphField::name: graph.name = in.bytes(); break;
        case GraphField::initializer: add(graph.initializers, tensor(in.bytes())); break;
        case GraphField::input: add(graph.inputs, value_info(in.bytes())); break;
        case GraphField::output: add(graph.outputs, value_info(in.bytes())); break;
        case GraphField::sparse_initializer:
          throw Malformed{"sparse initializers are not supported"};
        default: in.skip();
      }
    }
    return graph;
  }

  Function function(std::string_view bytes) {
    Function function;
    Graph& body = function.body;
    const auto named = [](std::string_view name) {
      return ValueInfo{std::string{name}, {}, {}, {}};
    };
    for (Message<FunctionField> in{bytes, "a function"}; in.next();) {
      switch (in.field()) {
        case FunctionField::name: body.name = in.bytes(); break;
        case FunctionField::input: add(body.inputs, named(in.bytes())); break;
        case FunctionField::output: add(body.outputs, named(in.bytes())); break;
        case FunctionField::node: add(body.nodes, node(in.bytes(), 1)); break;
        case FunctionField::opset_import: opset(in.bytes(), function.opset); break;
        case FunctionField::domain: function.domain = domain(in.bytes()); break;
        case FunctionField::attribute_proto:
          add(function.defaults, attribute(in.bytes(), 1));
          break;
        case FunctionField::overload: function.overload = in.bytes(); break;
        default: in.skip();
      }
    }
    return function;
  }

  Node node(std::string_view bytes, int depth) {
    Node node;
    for (Message<NodeField> in{bytes, "a node"}; in.next();) {
      switch (in.field()) {
        case NodeField::input: add(node.inputs, in.bytes()); break;
        case NodeField::output: add(node.outputs, in.bytes()); break;
        case NodeField::name: node.name = in.bytes(); break;
        case NodeField::op_type: node.op_type = in.bytes(); break;
        case NodeField::attribute: add(node.attributes, attribute(in.bytes(), depth)); break;
        case NodeField::domain: node.domain = domain(in.bytes()); break;
        case NodeField::overload: node.overload = in.bytes(); break;
        default: in.skip();
      }
    }
    if (node.op_type.empty()) throw Malformed{fmt::format("node '{}' has no operator", node.name)};
    return node;
  }

  Attribute attribute(std::string_view bytes, int depth) {
    Attribute attribute;
    for (Message<AttributeField> in{bytes, "an attribute"}; in.next();) {
      switch (in.field()) {
        case AttributeField::name: attribute.name = in.bytes(); break;
        case AttributeField::ref_attr_name: attribute.reference = in.bytes(); break;
        case AttributeField::type:
          attribute.kind = static_cast<Attribute::Kind>(in.integer());
          break;
        case AttributeField::f:
        case AttributeField::floats: in.append(attribute.floats); break;
        case AttributeField::i:
        case AttributeField::ints: in.append(attribute.ints); break;
        case AttributeField::s:
        case AttributeField::strings: add(attribute.strings, in.bytes()); break;
        case AttributeField::t:
          attribute.value = std::make_shared<Tensor>(tensor(in.bytes()));
          break;
        case AttributeField::g:
          attribute.body = std::make_shared<Graph>(graph(in.bytes(), depth + 1));
          break;
        default: in.skip();
      }
    }
    if (attribute.name.empty()) throw Malformed{"an attribute has no name"};
    // Some writers leave out a value that is zero or empty.
    if (attribute.kind == Attribute::real && attribute.floats.empty()) attribute.floats = {0};
    if (attribute.kind == Attribute::integer && attribute.ints.empty()) attribute.ints = {0};
    if (attribute.kind == Attribute::text && attribute.strings.empty()) attribute.strings = {""};
    return attribute;
  }

  Tensor tensor(std::string_view bytes) { return TensorReader{bytes}.finish(external_); }

  ValueInfo value_info(std::string_view bytes) {
    ValueInfo info;
    for (Message<ValueInfoField> in{bytes, "an input or output"}; in.next();) {
      switch (in.field()) {
        case ValueInfoField::name: info.name = in.bytes(); break;
        case ValueInfoField::type: type(in.bytes(), info); break;
        default: in.skip();
      }
    }
    return info;
  }

  void type(std::string_view bytes, ValueInfo& info) {
    for (Message<TypeField> in{bytes, "a type"}; in.next();) {
      switch (in.field()) {
        case TypeField::tensor_type: tensor_type(in.bytes(), info); continue;
        case TypeField::sequence_type: info.unsupported = "sequence"; break;
        case TypeField::map_type: info.unsupported = "map"; break;
        case TypeField::opaque_type: info.unsupported = "opaque"; break;
        case TypeField::sparse_tensor_type: info.unsupported = "sparse tensor"; break;
        case TypeField::optional_type: info.unsupported = "optional"; break;
      }
      in.skip();
    }
  }

  void tensor_type(std::string_view bytes, ValueInfo& info) {
    i64 code = 0;
    for (Message<TensorTypeField> in{bytes, "a tensor type"}; in.next();) {
      switch (in.field()) {
        case TensorTypeField::elem_type: code = in.integer(); break;
        case TensorTypeField::shape: info.shape = shape(in.bytes()); break;
        default: in.skip();
      }
    }
    info.dtype = dtype_for(code);
    if (!info.dtype && code != 0) info.unsupported = name_of_code(code);
  }

  std::vector<Dimension> shape(std::string_view bytes) {
    std::vector<Dimension> axes;
    for (Message<ShapeField> in{bytes, "a shape"}; in.next();) {
      if (in.field() != ShapeField::dim) {
        in.skip();
        continue;
      }
      Dimension axis;
      for (Message<DimensionField> part{in.bytes(), "an axis"}; part.next();) {
        switch (part.field()) {
          case DimensionField::dim_value: axis.extent = part.integer(); break;
          case DimensionField::dim_param: axis.symbol = part.bytes(); break;
          default: part.skip();
        }
      }
      add(axes, std::move(axis));
    }
    return axes;
  }

  ExternalData external_;
  i64 records_ = 0;
};

/// Calls `read`, and turns a fault into an error that names the file. If the file is of another
/// format, that is the cause to give.
template <class Read>
auto naming_faults(const io::detail::Source& source, Read read) {
  const auto error = [&](std::string_view fault) {
    const std::string_view format = source.foreign_format();
    const bool is_foreign = !format.empty() && format != io::detail::formats::onnx;
    const std::string cause =
        is_foreign ? fmt::format("it is {}", format) : io::detail::printable(fault, 1000);
    return io::FileError{source.path(), "cannot be read as ONNX: " + cause};
  };
  try {
    return read();
  } catch (const Malformed& fault) {
    throw error(fault.what());
  } catch (const protozero::end_of_buffer_exception&) {
    throw error("it ends within a field, so it is truncated or is not ONNX");
  } catch (const protozero::exception& fault) {
    throw error(fmt::format("it is not valid protobuf ({})", fault.what()));
  }
}

inline void require_size_within_limit(std::uintmax_t size) {
  if (size <= max_file_size) return;
  throw Malformed{fmt::format("it has {} bytes, and protobuf allows {}", size, max_file_size)};
}

inline std::string contents_of(const io::detail::Source& source) {
  require_size_within_limit(source.size());
  return source.text(0, source.size());
}

/// Reads a file with one TensorProto, as the test data of ONNX and its model zoo are.
inline Tensor read_tensor(const std::filesystem::path& file) {
  const io::detail::Source source{file};
  return naming_faults(source, [&] {
    ExternalData external{file};
    const std::string bytes = contents_of(source);
    return TensorReader{bytes}.finish(external);
  });
}

}  // namespace detail

/// Reads a model from memory, where it cannot have external data. Messages call it `source`.
inline Model parse(std::string_view bytes, std::string source = "<memory>") {
  Model model = detail::naming_faults({bytes, io::detail::path_of(source)}, [&] {
    detail::require_size_within_limit(bytes.size());
    return detail::ModelReader{{}}.model(bytes);
  });
  model.source = std::move(source);
  return model;
}

/// Reads a model and its external data.
inline Model read(const std::filesystem::path& file) {
  const io::detail::Source source{file};
  Model model = detail::naming_faults(source, [&] {
    return detail::ModelReader{detail::ExternalData{file}}.model(detail::contents_of(source));
  });
  model.source = io::detail::text_of(file);
  return model;
}

}  // namespace graphdsl::onnx
GRAPHDSL_IEEE_END
