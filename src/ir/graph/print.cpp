#include <cctype>
#include <unordered_map>

#include "base/convert.h"
#include "base/text.h"
#include "ir/graph/bands.h"
#include "ir/graph/ops.h"
#include "ir/graph/routine.h"

namespace planish::graph {
namespace {

std::string tensor_text(const HostTensor& tensor) {
  constexpr int kMostShown = 8;
  if (tensor.size() > kMostShown) return "...";
  const HostTensor values = convert(tensor, ElementType::f64);
  return "{" + join(values.values<double>()) + "}";
}

/// Prints every node and attribute. Stored recipes hold hashes of this text, so it must not change.
class FullPrinter {
 public:
  std::string name(Value value) const {
    const std::string number = fmt::format("%{}", numbers_.at(&value.node()));
    return value.node().types.size() == 1 ? number : fmt::format("{}.{}", number, value.result());
  }

  std::string line(const Node& node, bool labels_regions = true) {
    numbers_.emplace(&node, numbers_.size());
    std::vector<std::string> parts;
    parts.reserve(node.inputs.size());
    for (const Value input : node.inputs) parts.push_back(name(input));
    for (const auto& [key, attribute] : node.attributes) parts.push_back(key + "=" + print(attribute));
    for (const auto& region : node.regions) {
      const std::string body =
          labels_regions ? print_in_full(*region) : print_computation(values_of(region->outputs()));
      parts.push_back("{\n" + body + "}");
    }
    return fmt::format("%{}: {} = {}({})", numbers_.at(&node), join(node.types, ", ", &TensorType::str), node.op->name,
                       join(parts));
  }

 private:
  std::unordered_map<const Node*, std::size_t> numbers_;
};

bool is_identifier(const std::string& text) {
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) || c == '_' || c == '.'; };
  return !text.empty() && std::isalpha(static_cast<unsigned char>(text[0])) && std::ranges::all_of(text, is_plain);
}

std::string quoted_unless_plain(const std::string& text) { return is_identifier(text) ? text : print(text); }

/// The number that a constant of one element holds, also after reshapes. Empty for any other node.
std::string literal_text(const Node& node) {
  if (node.op == &ops::kReshape) return literal_text(node.inputs[0].node());
  if (node.op != &ops::kConstant) return {};
  const HostTensor& tensor = node.get(ops::kValueAttr);
  if (tensor.size() != 1) return {};
  if (tensor.dtype() == ElementType::f32) return fmt::format("{}", tensor.values<float>()[0]);
  if (tensor.dtype() == ElementType::f64) return fmt::format("{}", tensor.values<double>()[0]);
  return is_integer(tensor.dtype()) && tensor.dtype() != ElementType::u64
             ? std::to_string(convert(tensor, ElementType::i64).values<std::int64_t>()[0])
             : "";
}

/// Prints for people: see `print`.
class ReadablePrinter {
 public:
  std::string graph_text(const Graph& graph, const std::string& indent) {
    std::string text;
    for (const Requirement& requirement : graph.requirements())
      text += fmt::format("{}require {}\n", indent, Condition::at_most(0, requirement.non_negative).str());
    // A region's inputs are matched with its node's operands by position, so all of them come first, in order.
    for (const NamedValue& input : graph.inputs()) text += node_text(input.value.node(), indent);
    for (const Node* node : live_nodes(graph)) {
      if (!names_.contains(node) && literal_text(*node).empty()) text += node_text(*node, indent);
    }
    for (const NamedValue& output : graph.outputs()) {
      const std::string label = graph.is_region() ? "yield" : "output " + quoted_unless_plain(output.name) + " =";
      text += fmt::format("{}{} {}\n", indent, label, operand_text(output.value));
    }
    return text;
  }

 private:
  std::string operand_text(Value value) const {
    const auto name = names_.find(&value.node());
    if (name == names_.end()) return literal_text(value.node());
    return value.node().types.size() == 1 ? name->second : fmt::format("{}#{}", name->second, value.result());
  }

  /// Returns whether the rest of the node's line shows the attribute already.
  static bool is_redundant(const Node& node, const std::string& key, const AttributeValue& attribute) {
    return key.starts_with(kShapeAttr.name) || key == kElementTypeAttr.name || key == ops::kToAttr.name ||
           key == ops::kFunctionAttr.name || std::holds_alternative<Loader>(attribute) ||
           (key == ops::kGroupsAttr.name && node.get(ops::kGroupsAttr) == 1) ||
           (key == kNameAttr.name && node.op == &ops::kInput && node.graph->is_region());
  }

  static std::string attribute_text(const AttributeValue& attribute) {
    if (const auto* text = std::get_if<std::string>(&attribute)) return quoted_unless_plain(*text);
    if (const auto* routine = std::get_if<std::shared_ptr<const Routine>>(&attribute))
      return quoted_unless_plain((*routine)->name);
    return print(attribute);
  }

  std::string node_text(const Node& node, const std::string& indent) {
    const bool keeps_name =
        node.has(kNameAttr) && is_identifier(node.get(kNameAttr)) && taken_.insert(node.get(kNameAttr)).second;
    const std::string name = (node.stage == ValueStage::run ? "%" : "@") +
                             (keeps_name ? node.get(kNameAttr) : std::to_string(next_number_++));
    names_.emplace(&node, name);
    std::vector<std::string> parts;
    parts.reserve(node.inputs.size());
    for (const Value input : node.inputs) parts.push_back(operand_text(input));
    for (const auto& [key, attribute] : node.attributes) {
      if (!is_redundant(node, key, attribute) && (key != kNameAttr.name || !keeps_name))
        parts.push_back(key + "=" + attribute_text(attribute));
    }
    std::string text =
        fmt::format("{}{}: {} = {}", indent, name, join(node.types, ", ", &TensorType::str), ops::operation_name(node));
    if (!parts.empty()) text += "(" + join(parts) + ")";
    for (const auto& region : node.regions)
      text += fmt::format(" {{\n{}{}}}", graph_text(*region, indent + "  "), indent);
    return text + (node.label.empty() ? "" : "  # " + printable(node.label)) + "\n";
  }

  std::unordered_map<const Node*, std::string> names_;
  std::set<std::string> taken_;
  int next_number_ = 0;
};

}  // namespace

std::string print(const AttributeValue& attribute) {
  const loop::Overloaded text{
      [](std::int64_t number) { return std::to_string(number); },
      [](double number) { return fmt::format("{}", number); },
      [](const std::string& string) { return '"' + printable(string) + '"'; },
      [](ElementType dtype) { return std::string(name_of(dtype)); },
      [](const Extents& extents) { return "[" + join(extents, ",") + "]"; },
      [](const Shape& shape) { return "[" + join(shape, ",") + "]"; },
      [](const Window& window) { return "{" + window.str() + "}"; },
      [](const HostTensor& tensor) { return tensor_text(tensor); },
      [](const std::shared_ptr<const Routine>& routine) { return routine->str(); },
      [](const Loader&) { return std::string("..."); },
  };
  return std::visit(text, attribute);
}

std::string print(const Graph& graph) { return ReadablePrinter().graph_text(graph, ""); }

std::string print_in_full(const Graph& graph) {
  FullPrinter printer;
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
  FullPrinter printer;
  std::string text;
  for (const Node* node : ancestors(values)) text += printer.line(*node, node->op != &ops::kBands) + "\n";
  return text;
}

}  // namespace planish::graph
