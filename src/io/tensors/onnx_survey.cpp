#include "io/read_limits.h"
#include "io/tensors/onnx_wire.h"

namespace planish::io::onnx {
namespace {

/// The kind of message in a field of `outer`, or nothing for a field that the parsers make no value of.
std::optional<Part> part_at(Part outer, std::uint32_t field) {
  using enum Part;
  const auto is = [&](auto... fields) { return ((field == static_cast<std::uint32_t>(fields)) || ...); };
  switch (outer) {
    case model:
      if (is(7)) return graph;
      if (is(25)) return function;
      if (is(8, 14)) return leaf;
      break;
    case graph:
      if (is(1)) return node;
      if (is(5)) return tensor;
      if (is(15)) return sparse_tensor;
      if (is(11, 12)) return value_info;
      break;
    case function:
      if (is(7)) return node;
      if (is(11)) return attribute;
      if (is(4, 5, 6, 9)) return leaf;
      break;
    case node:
      if (is(5)) return attribute;
      if (is(1, 2)) return leaf;
      break;
    case attribute:
      if (is(5, 10)) return tensor;
      if (is(22, 23)) return sparse_tensor;
      if (is(6, 11)) return graph;
      if (is(14, 15)) return type;
      if (is(4, 9)) return leaf;
      break;
    case type:
      if (is(1, 8)) return tensor_type;
      if (is(4, 9)) return wrapper_type;
      if (is(5)) return map_type;
      break;
    case tensor: return is(6, 13) ? std::optional(leaf) : std::nullopt;
    case sparse_tensor: return is(1, 2) ? std::optional(tensor) : std::nullopt;
    case value_info:
    case map_type: return is(2) ? std::optional(type) : std::nullopt;
    case wrapper_type: return is(1) ? std::optional(type) : std::nullopt;
    case tensor_type: return is(2) ? std::optional(shape) : std::nullopt;
    case shape: return is(1) ? std::optional(leaf) : std::nullopt;
    case leaf: break;
  }
  return std::nullopt;
}

struct Census {
  const Place& place;
  std::uint64_t values = 0;
  std::uint64_t tensors = 0;

  void count(Message message, Part part, unsigned depth) {
    if (part == Part::graph || part == Part::type) kNesting.check(++depth, place);
    if (part == Part::tensor) kTensorCount.check(++tensors, place);
    while (message.next()) {
      const bool is_nested = message.wire_type() == protozero::pbf_wire_type::length_delimited;
      const std::optional<Part> inner = is_nested ? part_at(part, message.tag()) : std::nullopt;
      if (inner) kValueCount.check(++values, place);
      if (inner && inner != Part::leaf) {
        count(message.get_message(), *inner, depth);
      } else {
        message.skip();
      }
    }
  }
};

}  // namespace

void check_limits(Message message, Part part, const Place& place) { Census{place}.count(message, part, 0); }

}  // namespace planish::io::onnx
