#pragma once

#include <map>
#include <memory>
#include <protozero/pbf_reader.hpp>

#include "io/tensors/onnx_model.h"

// What the parsers of ONNX's graphs and of its tensors share. Field numbers are those of onnx.proto.
namespace planish::io::onnx {

using Message = protozero::pbf_reader;

// Fields are matched by number and wire type together, so one of the wrong type is skipped rather than misread.
constexpr std::uint32_t varint(std::uint32_t field) { return tag_and_type(field, protozero::pbf_wire_type::varint); }
constexpr std::uint32_t fixed32(std::uint32_t field) { return tag_and_type(field, protozero::pbf_wire_type::fixed32); }
constexpr std::uint32_t fixed64(std::uint32_t field) { return tag_and_type(field, protozero::pbf_wire_type::fixed64); }
constexpr std::uint32_t nested(std::uint32_t field) {
  return tag_and_type(field, protozero::pbf_wire_type::length_delimited);
}

/// The kinds of message. A leaf is a string, or a message without a repeated field.
// clang-format off
enum class Part : std::uint8_t {
  model, graph, function, node, attribute, tensor, sparse_tensor, value_info,
  type, tensor_type, wrapper_type, map_type, shape, leaf,
};
// clang-format on

/// Throws if `message` is past the limits on nesting, values or tensors. The parsers rely on this.
void check_limits(Message message, Part part, const Place& place);

/// Appends the current field of a repeated integer, packed or not.
void read_integers(Message& message, std::vector<std::int64_t>& values);
std::pair<std::string, std::string> read_key_and_value(Message message);

/// The model's bytes and its external files. Constants keep it alive.
class ModelFile : public std::enable_shared_from_this<ModelFile> {
 public:
  ModelFile(const Source& source, std::string path, bool map)
      : source_(source), bytes_(source.read()), path_(std::move(path)), map_(map) {
    // A file that is not mapped has just been read whole, and need never be read again.
    if (!source.is_resident()) source_ = Source(source.name(), bytes_);
  }

  Message root() const { return {reinterpret_cast<const char*>(bytes_.data()), bytes_.size()}; }
  Place place(std::string_view tensor = {}) const { return source_.place(tensor); }

  TensorProto read_tensor(Message message);
  TensorProto read_sparse_tensor(Message message);
  /// The external files that the tensors read so far have named.
  const std::set<std::string>& locations() const { return locations_; }

 private:
  void add_location(const std::string& location);
  LazyTensor open_tensor(const Message& message, const TensorProto& header);
  Source find_data(Message message, const Place& where, std::size_t unit, std::uint64_t size);
  Source open_external(const std::map<std::string, std::string>& entries, const Place& where, std::uint64_t size);

  Source source_;
  Buffer bytes_;
  std::string path_;
  bool map_;
  std::set<std::string> locations_;
  std::map<std::string, Source> external_files_;
};

}  // namespace planish::io::onnx
