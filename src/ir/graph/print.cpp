#include <unordered_map>

#include "base/convert.h"
#include "base/text.h"
#include "ir/graph/op.h"
#include "ir/graph/routine.h"

namespace planish::graph {
namespace {

std::string tensor_text(const Tensor& tensor) {
  constexpr int kMostShown = 8;
  if (tensor.size() > kMostShown) return "...";
  const Tensor values = convert(tensor, DType::f64);
  return "{" + join(values.values<double>()) + "}";
}

std::string attribute_text(const Attribute& attribute) {
  const loop::Overloaded text{
      [](std::int64_t number) { return std::to_string(number); },
      [](const std::string& string) { return '"' + printable(string) + '"'; },
      [](DType dtype) { return std::string(name_of(dtype)); },
      [](const Extents& extents) { return "[" + join(extents, ",") + "]"; },
      [](const Shape& shape) { return "[" + join(shape, ",") + "]"; },
      [](const Window& window) { return "{" + window.str() + "}"; },
      [](const Tensor& tensor) { return tensor_text(tensor); },
      [](const std::shared_ptr<const Routine>& routine) { return routine->str(); },
      [](const Loader&) { return std::string("..."); },
  };
  return std::visit(text, attribute);
}

class Printer {
 public:
  std::string name(Value value) const {
    const std::string number = fmt::format("%{}", numbers_.at(&value.node()));
    return value.node().types.size() == 1 ? number : fmt::format("{}.{}", number, value.result());
  }

  std::string line(const Node& node) {
    numbers_.emplace(&node, numbers_.size());
    std::vector<std::string> parts;
    parts.reserve(node.inputs.size());
    for (const Value input : node.inputs) parts.push_back(name(input));
    for (const auto& [key, attribute] : node.attributes) parts.push_back(key + "=" + attribute_text(attribute));
    for (const auto& region : node.regions) parts.push_back("{\n" + print(*region) + "}");
    return fmt::format("%{}: {} = {}({})", numbers_.at(&node), join(node.types, ", ", &TensorType::str), node.op->name,
                       join(parts));
  }

 private:
  std::unordered_map<const Node*, std::size_t> numbers_;
};

}  // namespace

std::string print(const Attribute& attribute) { return attribute_text(attribute); }

std::string print(const Graph& graph) {
  Printer printer;
  std::string text;
  for (const Requirement& requirement : graph.requirements()) {
    text += fmt::format("require {} >= 0\n", requirement.non_negative);
  }
  for (const Node* node : live_nodes(graph)) {
    text += printer.line(*node) + (node->label.empty() ? "" : "  # " + printable(node->label)) + "\n";
  }
  for (const NamedValue& output : graph.outputs()) {
    text += fmt::format("output \"{}\" = {}\n", printable(output.name), printer.name(output.value));
  }
  return text;
}

std::string print_computation(const std::vector<Value>& values) {
  Printer printer;
  std::string text;
  for (const Node* node : ancestors(values)) text += printer.line(*node) + "\n";
  return text;
}

}  // namespace planish::graph
