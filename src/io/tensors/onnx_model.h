#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/tensors/lazy_tensor.h"

/// An ONNX file as plain structs. Nothing is checked beyond the wire format, and no tensor is read until asked for.
namespace planish::io::onnx {

/// Both take ONNX's `TensorProto.DataType` numbers. Integers of 2 and 4 bits are held as i8 and u8.
std::optional<ElementType> dtype_of(int element_type);
std::string element_type_name(int element_type);

/// An initialiser, or the value of a tensor attribute. A sparse one is presented as dense.
struct TensorProto {
  std::string name;
  int element_type = 0;
  Extents shape;
  std::vector<std::string> strings;  ///< The elements, if they are strings.
  /// Finds the data, wherever it is, and checks its size. Throws FormatError for strings and unknown types.
  std::function<LazyTensor()> open;
  bool is_sparse = false;

  HostTensor load() const { return open().load(); }
};

/// A fixed size, a named one, or neither.
struct Dimension {
  std::optional<std::int64_t> value;
  std::string name;
};

struct TypeProto {
  enum class Kind : std::uint8_t { unknown, tensor, sparse_tensor, sequence, map, optional };
  Kind kind = Kind::unknown;
  int element_type = 0;                         ///< Of a tensor, or of a map's keys.
  std::optional<std::vector<Dimension>> shape;  ///< Absent if even the rank is unknown.
  std::vector<TypeProto> contained;             ///< One entry, for a sequence, an optional or a map's values.
};

struct ValueInfo {
  std::string name;
  TypeProto type;
};

struct GraphProto;

/// A single value is the only entry of the list for its kind.
struct Attribute {
  // clang-format off
  enum class Kind : std::uint8_t {
    undefined, real, integer, string, tensor, graph, reals, integers, strings, tensors, graphs,
    sparse_tensor, sparse_tensors, type, types,
  };
  // clang-format on
  std::string name;
  Kind kind = Kind::undefined;
  std::string reference;  ///< In a function's body: the function's attribute that supplies the value.
  std::vector<float> reals;
  std::vector<std::int64_t> integers;
  std::vector<std::string> strings;
  std::vector<TensorProto> tensors;
  std::vector<GraphProto> graphs;
  std::vector<TypeProto> types;
};

struct NodeProto {
  std::string name;
  std::string op_type;
  std::string domain;
  std::string overload;
  std::vector<std::string> inputs;  ///< An empty name is an omitted optional input.
  std::vector<std::string> outputs;
  std::vector<Attribute> attributes;
};

struct GraphProto {
  std::string name;
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
};

struct OpsetImport {
  std::string domain;
  std::int64_t version = 0;
};

struct FunctionProto {
  std::string name;
  std::string domain;
  std::string overload;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<std::string> attributes;  ///< The names of the attributes that have no default.
  std::vector<Attribute> attribute_defaults;
  std::vector<NodeProto> nodes;
  std::vector<OpsetImport> opset_imports;
};

struct ModelProto {
  std::optional<std::int64_t> ir_version;
  std::vector<OpsetImport> opset_imports;
  std::string producer_name;
  std::string doc_string;
  std::vector<std::pair<std::string, std::string>> metadata;
  GraphProto graph;
  std::vector<FunctionProto> functions;
  std::set<std::string> external_files;  ///< Where tensors say that their data is. Not checked.
};

}  // namespace planish::io::onnx

namespace planish::io {

/// Recognise, by a file's first bytes, an ONNX model and one serialised `TensorProto` as in ONNX's test data.
bool looks_like_onnx_model(Bytes head);
bool looks_like_onnx_tensor(Bytes head);

onnx::ModelProto read_onnx_model(const std::string& path);

/// External data is looked for beside `path`, which is empty if `source` is not a file.
onnx::ModelProto read_onnx_model(const Source& source, const std::string& path, bool map);
onnx::TensorProto read_onnx_tensor(const Source& source, const std::string& path, bool map);

}  // namespace planish::io
