#include "compiler/kernels/kernel_names.h"

#include <cctype>

namespace planish::kernels {
namespace {

bool continues_name(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '.' || c == '$';
}

/// Replaces `name` wherever it is not part of a longer name.
std::string with_name_replaced(std::string_view text, const std::string& name, const std::string& replacement) {
  std::string result;
  std::size_t copied = 0;
  for (std::size_t at = text.find(name); at != std::string_view::npos; at = text.find(name, at + name.size())) {
    const std::size_t end = at + name.size();
    if ((at > 0 && continues_name(text[at - 1])) || (end < text.size() && continues_name(text[end]))) continue;
    result.append(text.substr(copied, at - copied)).append(replacement);
    copied = end;
  }
  return result.append(text.substr(copied));
}

}  // namespace

void KernelNames::add_sizes(const graph::Graph& graph) {
  for (const graph::Node& node : graph.nodes()) {
    for (const Dim& size : node.defined_sizes()) bounds_.emplace(*size.symbol_name(), size.bounds());
  }
}

const std::string& KernelNames::name_for(const loop::Function& kernel) {
  std::string definition = loop::print_definition(kernel);
  for (std::size_t i = 0; i < kernel.parameters.size(); ++i) {
    const auto size = bounds_.find(kernel.parameters[i].name);
    if (size == bounds_.end()) continue;
    // The bounds decide which divisions are unsigned, and the text does not show that.
    const auto& [name, bounds] = *size;
    definition = with_name_replaced(definition, name, fmt::format("#{}<{},{}>", i, bounds.low, bounds.high));
  }
  return by_definition_.emplace(std::move(definition), kernel.name).first->second;
}

}  // namespace planish::kernels
