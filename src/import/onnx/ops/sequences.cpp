// Sequences and optionals.
#include "import/onnx/ops/families.h"
#include "import/onnx/scope.h"
#include "import/onnx/types.h"

namespace planish::importer::onnx {
namespace {

const Sequence& sequence_input(const Call& call) {
  if (!call.item(0).sequence) throw UserError("input 0 must be a sequence");
  return *call.item(0).sequence;
}

/// A position in the sequence, with a negative one counted from the end. `last` is the limit and the default.
Dim position_input(const Call& call, std::size_t input, const Dim& last) {
  const Dim length = sequence_input(call).length();
  const Dim position = call.has_input(input) ? from_end(call.size("position", input, true), length) : last;
  const std::string message = fmt::format("the position is out of range for a sequence of {}", length);
  call.graph().require_at_most(0, position, message);
  call.graph().require_at_most(position, last, message);
  return position;
}

Sequence appended(Graph& graph, const Item& item, Value tensor) {
  return item.sequence->spliced(graph, item.sequence->length(), 0, {tensor});
}

Items construct(const Call& call) {
  return {Sequence(call.input(0).dtype(), {}).spliced(call.graph(), 0, 0, call.inputs())};
}

Items at(const Call& call) {
  return {sequence_input(call).at(call.graph(), position_input(call, 1, sequence_input(call).length() - 1))};
}

Items insert(const Call& call) {
  const Sequence& sequence = sequence_input(call);
  return {sequence.spliced(call.graph(), position_input(call, 2, sequence.length()), 0, {call.input(1)})};
}

Items erase(const Call& call) {
  const Sequence& sequence = sequence_input(call);
  return {sequence.spliced(call.graph(), position_input(call, 1, sequence.length() - 1), 1, {})};
}

Items split_to_sequence(const Call& call) {
  const Value x = call.input(0);
  const int axis = call.axis(x.rank(), 0);
  if (call.has_input(1) && call.input(1).rank() > 0)
    return {Sequence(x.dtype(), cut(x, axis, call.required_sizes("split", 1)))};
  const bool keeps_axis = call.has_input(1) || call.flag("keepdims", true);
  const Dim chunk = call.has_input(1) ? call.size("split", 1) : 1;
  call.graph().require_at_most(1, chunk, "'split' must be positive");
  const Dim count = ceil_div(x.dim(axis), max(chunk, 1));
  const auto piece = [&](Value whole, const Dim& number) {
    const Value part =
        slice(whole, axis, number * chunk, chunk == 1 ? chunk : min(chunk, x.dim(axis) - number * chunk));
    return keeps_axis ? part : without_axis(part, axis);
  };
  if (count.is_constant()) {
    Values list;
    while (std::ssize(list) < count.constant()) list.push_back(piece(x, std::ssize(list)));
    return {Sequence(x.dtype(), list)};
  }
  return repeat_items(call.graph(), count, {Sequence(x.dtype(), {})},
                      [&](Region& region, const Dim& number, const Items& list) {
                        return LoopStep{{appended(region.graph(), list[0], piece(region(x), number))}};
                      });
}

Items concat_from_sequence(const Call& call) {
  const Sequence& sequence = sequence_input(call);
  Graph& graph = call.graph();
  graph.require_at_most(1, sequence.length(), "cannot concatenate an empty sequence");
  const Value first = sequence.at(graph, 0);
  const bool stacks = call.flag("new_axis");
  const int axis = call.axis(first.rank() + (stacks ? 1 : 0));
  if (sequence.list()) return {stacks ? stacked(sequence.list().value(), axis) : concat(sequence.list().value(), axis)};
  if (stacks) {
    const Values parts = sequence.parts(graph);
    check(equal(reshape(parts[1], {sequence.length(), first.rank()}), sizes(graph, first.shape())),
          "stacked tensors must have one shape");
    return {move_axis(reshape(parts[0], joined({{sequence.length()}, first.shape()})), 0, axis)};
  }
  const auto extend = [&](Region& region, const Dim& number, const Values& whole) {
    return Iteration{{concat({whole[0], sequence.captured(region).at(region.graph(), number + 1)}, axis)}};
  };
  return {repeat(graph, sequence.length() - 1, {first}, extend)[0]};
}

Items sequence_map(const Call& call) {
  const io::onnx::GraphProto& body = call.subgraph("body");
  const Dim length = sequence_input(call).length();
  for (const Item& input : call.items_from(0)) {
    if (input.sequence)
      call.graph().require_equal(input.sequence->length(), length, "the sequences must have one length");
  }
  Items empty;
  for (const io::onnx::ValueInfo& output : body.outputs)
    empty.emplace_back(Sequence(storage_type(output.type.element_type), {}));
  return repeat_body(call, length, empty, empty.size(), [&](Region& region, const Dim& number, Items lists) {
    Items inputs;
    for (const Item& input : call.items()) {
      const Item inner = input.captured(region);
      inputs.push_back(inner.sequence ? inner.sequence->at(region.graph(), number) : inner);
    }
    const Items outputs = import_body(call, "body", inputs, region, number);
    for (std::size_t i = 0; i < lists.size(); ++i) lists[i] = appended(region.graph(), lists[i], tensor_of(outputs, i));
    return LoopStep{lists};
  });
}

/// What an optional without a value holds, so that it can pass through branches and loops.
Item placeholder(const Call& call) {
  const io::onnx::Attribute* given = call.attribute("type", io::onnx::Attribute::Kind::type);
  if (!given || given->types.size() != 1) throw Unsupported("without an input, the attribute 'type' is needed");
  const io::onnx::TypeProto& type = given->types[0];
  if (!type.contained.empty()) return Sequence(storage_type(type.contained[0].element_type), {});
  return {filled(call.graph(), storage_type(type.element_type), Shape(type.shape ? type.shape->size() : 0, 0), 0),
          narrow_type(type.element_type)};
}

Items make_optional(const Call& call) {
  Item item = call.has_input(0) ? call.item(0) : placeholder(call);
  item.present = filled(call.graph(), ElementType::boolean, {}, call.has_input(0) ? 1 : 0);
  return {item};
}

Items has_element(const Call& call) {
  if (call.has_input(0) && call.item(0).present) return {call.item(0).present};
  return {filled(call.graph(), ElementType::boolean, {}, call.has_input(0) ? 1 : 0)};
}

Items get_element(const Call& call) {
  Item item = call.item(0);
  if (item.present) check(item.present, "the optional has no value");
  item.present = {};
  return {item};
}

}  // namespace

Importers sequences_importers() {
  return {
      {"ConcatFromSequence", concat_from_sequence},
      {"Optional", make_optional},
      {"OptionalGetElement", get_element},
      {"OptionalHasElement", has_element},
      {"SequenceAt", at},
      {"SequenceConstruct", construct},
      {"SequenceEmpty",
       [](const Call& call) { return Items{Sequence(storage_type(call.integer("dtype", kFloatType)), {})}; }},
      {"SequenceErase", erase},
      {"SequenceInsert", insert},
      {"SequenceLength", [](const Call& call) { return Items{size_as(call.graph(), sequence_input(call).length())}; }},
      {"SequenceMap", sequence_map},
      {"SplitToSequence", split_to_sequence},
  };
}

}  // namespace planish::importer::onnx
