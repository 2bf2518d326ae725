#include "io/tensors/onnx_model.h"

#include <algorithm>
#include <array>

#include "base/input_log.h"
#include "io/bytes.h"
#include "io/read_limits.h"
#include "io/tensors/onnx_wire.h"

namespace planish::io {
namespace onnx {
namespace {

Dimension read_dimension(Message message) {
  Dimension dimension;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case varint(1): dimension.value = message.get_int64(); break;
      case nested(2): dimension.name = message.get_string(); break;
      default: message.skip();
    }
  }
  return dimension;
}

void read_tensor_type(Message message, TypeProto& type, const Place& place) {
  while (message.next()) {
    switch (message.tag_and_type()) {
      case varint(1): type.element_type = message.get_int32(); break;
      case nested(2): {
        std::vector<Dimension>& dimensions = type.shape.emplace();
        for (Message shape = message.get_message(); shape.next(1, protozero::pbf_wire_type::length_delimited);) {
          dimensions.push_back(read_dimension(shape.get_message()));
          kRank.check(dimensions.size(), place);
        }
        break;
      }
      default: message.skip();
    }
  }
}

OpsetImport read_opset_import(Message message) {
  OpsetImport opset;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case nested(1): opset.domain = message.get_string(); break;
      case varint(2): opset.version = message.get_int64(); break;
      default: message.skip();
    }
  }
  return opset;
}

// Writers of IR version 1 did not record the kind.
Attribute::Kind kind_from_contents(const Attribute& attribute) {
  using enum Attribute::Kind;
  if (!attribute.reals.empty()) return attribute.reals.size() == 1 ? real : reals;
  if (!attribute.integers.empty()) return attribute.integers.size() == 1 ? integer : integers;
  if (!attribute.strings.empty()) return attribute.strings.size() == 1 ? string : strings;
  if (!attribute.tensors.empty()) return attribute.tensors.size() == 1 ? tensor : tensors;
  if (!attribute.graphs.empty()) return attribute.graphs.size() == 1 ? graph : graphs;
  return undefined;
}

class OnnxParser {
 public:
  explicit OnnxParser(ModelFile& file) : file_(file), place_(file.place()) {}

  ModelProto read_model(Message message) {
    ModelProto model;
    bool has_graph = false;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case varint(1): model.ir_version = message.get_int64(); break;
        case nested(2): model.producer_name = message.get_string(); break;
        case nested(6): model.doc_string = message.get_string(); break;
        case nested(7):
          read_graph(message.get_message(), model.graph);
          has_graph = true;
          break;
        case nested(8): model.opset_imports.push_back(read_opset_import(message.get_message())); break;
        case nested(14): model.metadata.push_back(read_key_and_value(message.get_message())); break;
        case nested(25): model.functions.push_back(read_function(message.get_message())); break;
        default: message.skip();
      }
    }
    if (!has_graph) throw bad_file(Cause::truncated, place_, "truncated: the ONNX model ends before its graph");
    return model;
  }

 private:
  TypeProto read_type(Message message) {
    TypeProto type;
    const auto read_container = [&](TypeProto::Kind kind, std::uint32_t contents) {
      type.kind = kind;
      for (Message container = message.get_message(); container.next();) {
        if (container.tag_and_type() == contents) {
          type.contained = {read_type(container.get_message())};
        } else if (container.tag_and_type() == varint(1)) {
          type.element_type = container.get_int32();
        } else {
          container.skip();
        }
      }
    };
    while (message.next()) {
      switch (message.tag_and_type()) {
        case nested(1):
        case nested(8):
          type.kind = message.tag() == 1 ? TypeProto::Kind::tensor : TypeProto::Kind::sparse_tensor;
          read_tensor_type(message.get_message(), type, place_);
          break;
        case nested(4): read_container(TypeProto::Kind::sequence, nested(1)); break;
        case nested(5): read_container(TypeProto::Kind::map, nested(2)); break;
        case nested(9): read_container(TypeProto::Kind::optional, nested(1)); break;
        default: message.skip();
      }
    }
    return type;
  }

  ValueInfo read_value_info(Message message) {
    ValueInfo value;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case nested(1): value.name = message.get_string(); break;
        case nested(2): value.type = read_type(message.get_message()); break;
        default: message.skip();
      }
    }
    return value;
  }

  void read_constant(Message& message, bool sparse, std::vector<TensorProto>& constants) {
    constants.push_back(sparse ? file_.read_sparse_tensor(message.get_message())
                               : file_.read_tensor(message.get_message()));
  }

  Attribute read_attribute(Message message) {
    Attribute attribute;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case nested(1): attribute.name = message.get_string(); break;
        case nested(21): attribute.reference = message.get_string(); break;
        case varint(20):
          if (const std::uint32_t kind = message.get_uint32(); kind <= static_cast<unsigned>(Attribute::Kind::types)) {
            attribute.kind = static_cast<Attribute::Kind>(kind);
          }
          break;
        case fixed32(2):
        case fixed32(7): attribute.reals.push_back(message.get_float()); break;
        case nested(7):
          for (const float value : message.get_packed_float()) attribute.reals.push_back(value);
          break;
        case varint(3):
        case varint(8):
        case nested(8): read_integers(message, attribute.integers); break;
        case nested(4):
        case nested(9): attribute.strings.push_back(message.get_string()); break;
        case nested(5):
        case nested(10): read_constant(message, false, attribute.tensors); break;
        case nested(22):
        case nested(23): read_constant(message, true, attribute.tensors); break;
        case nested(6):
        case nested(11): read_graph(message.get_message(), attribute.graphs.emplace_back()); break;
        case nested(14):
        case nested(15): attribute.types.push_back(read_type(message.get_message())); break;
        default: message.skip();
      }
    }
    if (attribute.kind == Attribute::Kind::undefined) attribute.kind = kind_from_contents(attribute);
    // Writers that follow proto3 leave out a value that is zero or empty.
    if (attribute.kind == Attribute::Kind::real) attribute.reals.resize(1);
    if (attribute.kind == Attribute::Kind::integer) attribute.integers.resize(1);
    if (attribute.kind == Attribute::Kind::string) attribute.strings.resize(1);
    return attribute;
  }

  NodeProto read_node(Message message) {
    NodeProto node;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case nested(1): node.inputs.push_back(message.get_string()); break;
        case nested(2): node.outputs.push_back(message.get_string()); break;
        case nested(3): node.name = message.get_string(); break;
        case nested(4): node.op_type = message.get_string(); break;
        case nested(5): node.attributes.push_back(read_attribute(message.get_message())); break;
        case nested(7): node.domain = message.get_string(); break;
        case nested(8): node.overload = message.get_string(); break;
        default: message.skip();
      }
    }
    return node;
  }

  void read_graph(Message message, GraphProto& graph) {
    while (message.next()) {
      switch (message.tag_and_type()) {
        case nested(1): graph.nodes.push_back(read_node(message.get_message())); break;
        case nested(2): graph.name = message.get_string(); break;
        case nested(5): read_constant(message, false, graph.initializers); break;
        case nested(15): read_constant(message, true, graph.initializers); break;
        case nested(11): graph.inputs.push_back(read_value_info(message.get_message())); break;
        case nested(12): graph.outputs.push_back(read_value_info(message.get_message())); break;
        default: message.skip();
      }
    }
  }

  FunctionProto read_function(Message message) {
    FunctionProto function;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case nested(1): function.name = message.get_string(); break;
        case nested(4): function.inputs.push_back(message.get_string()); break;
        case nested(5): function.outputs.push_back(message.get_string()); break;
        case nested(6): function.attributes.push_back(message.get_string()); break;
        case nested(7): function.nodes.push_back(read_node(message.get_message())); break;
        case nested(9): function.opset_imports.push_back(read_opset_import(message.get_message())); break;
        case nested(10): function.domain = message.get_string(); break;
        case nested(11): function.attribute_defaults.push_back(read_attribute(message.get_message())); break;
        case nested(13): function.overload = message.get_string(); break;
        default: message.skip();
      }
    }
    return function;
  }

  ModelFile& file_;
  Place place_;
};

// Protocol buffers have no magic number, so a file is judged by whether its leading fields are ones it should have.
bool starts_with_fields(Bytes head, std::span<const std::uint32_t> allowed, std::uint32_t telltale) {
  Message message(reinterpret_cast<const char*>(head.data()), head.size());
  int seen = 0;
  try {
    for (; message.next(); message.skip()) {
      if (message.tag_and_type() == telltale) return seen > 0 || telltale == varint(2);
      if (std::ranges::find(allowed, message.tag_and_type()) == allowed.end()) return false;
      ++seen;
    }
  } catch (const protozero::end_of_buffer_exception&) {
    return seen > 1 && telltale == nested(7);
  } catch (const protozero::exception&) {
    return false;
  }
  return false;
}

// Reports a cut file. Its last top-level field is longer than what is left, which tells how many bytes are missing.
void check_outer_lengths(Message message, const Source& source) {
  for (; message.next(); message.skip()) {
    if (message.wire_type() != protozero::pbf_wire_type::length_delimited) continue;
    const char* start = message.data().data();
    const char* end = start + message.length();
    const std::uint64_t length = protozero::decode_varint(&start, end);
    source.slice(source.size() - (end - start), length);
  }
}

template <class Read>
auto parse(const Source& source, const std::string& path, bool map, Part part, Read read) {
  const auto file = std::make_shared<ModelFile>(source, path, map);
  try {
    check_outer_lengths(file->root(), source);
    check_limits(file->root(), part, source.place());
    return read(*file);
  } catch (const protozero::end_of_buffer_exception&) {
    throw bad_file(Cause::truncated, source.place(), "truncated or damaged: an ONNX field runs past its end");
  } catch (const protozero::exception& error) {
    throw bad_file(Cause::malformed, source.place(), "damaged ONNX data: {}", error.what());
  }
}

}  // namespace
}  // namespace onnx

bool looks_like_onnx_model(Bytes head) {
  using onnx::nested, onnx::varint;
  constexpr std::array kFields{varint(1), nested(2), nested(3), nested(4), varint(5), nested(6), nested(8), nested(14)};
  return onnx::starts_with_fields(head, kFields, nested(7));
}

bool looks_like_onnx_tensor(Bytes head) {
  using onnx::nested, onnx::varint;
  return onnx::starts_with_fields(head, std::array{varint(1), nested(1)}, varint(2));
}

onnx::ModelProto read_onnx_model(const std::string& path) {
  const InputLog parts;
  onnx::ModelProto model = read_onnx_model(Source::open(path), path, true);
  parts.require_one_version();
  return model;
}

onnx::ModelProto read_onnx_model(const Source& source, const std::string& path, bool map) {
  if (!looks_like_onnx_model(source.head(4096).bytes())) refuse_unrecognised(source, "an ONNX model");
  return onnx::parse(source, path, map, onnx::Part::model, [](onnx::ModelFile& file) {
    onnx::ModelProto model = onnx::OnnxParser(file).read_model(file.root());
    model.external_files = file.locations();
    return model;
  });
}

onnx::TensorProto read_onnx_tensor(const Source& source, const std::string& path, bool map) {
  return onnx::parse(source, path, map, onnx::Part::tensor,
                     [](onnx::ModelFile& file) { return file.read_tensor(file.root()); });
}

}  // namespace planish::io
