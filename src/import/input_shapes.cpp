#include "import/input_shapes.h"

#include <charconv>

#include "base/error.h"
#include "base/text.h"
#include "base/usage.h"

namespace planish::importer {

std::pair<std::string, std::vector<std::variant<std::int64_t, std::string>>> parse_input_shape(
    const std::string& text) {
  const auto malformed = [&] {
    return UserError("'{}' is not a shape; write NAME=1x3x224x224, with a name for each free size: NAME=Nx3xHxW", text);
  };
  const std::size_t equals = text.rfind('=');
  if (equals == std::string::npos || equals == 0) throw malformed();
  const std::string sizes = text.substr(equals + 1);
  std::vector<std::variant<std::int64_t, std::string>> shape;
  for (const std::string& size : split(sizes, sizes.find(',') == std::string::npos ? 'x' : ',')) {
    std::int64_t number = 0;
    const auto [end, error] = std::from_chars(size.data(), size.data() + size.size(), number);
    if (error == std::errc() && end == size.data() + size.size() && number >= 0) {
      shape.emplace_back(number);
    } else if (size == c_identifier(size)) {
      shape.emplace_back(size);
    } else if (!sizes.empty()) {
      throw malformed();
    }
  }
  return {text.substr(0, equals), shape};
}

void add_inputs(graph::Graph& graph, const std::vector<DeclaredInput>& inputs, const InputShapes& chosen) {
  std::map<std::string, Dim> replacements;
  for (const auto& [name, shape] : chosen) {
    const auto input = std::ranges::find(inputs, name, &DeclaredInput::name);
    if (input == inputs.end()) {
      throw UserError("{}: the model has no input named '{}'; expected {}", option_name("shape"), name,
                      join(inputs, ", ", [](const DeclaredInput& each) { return "'" + each.name + "'"; }));
    }
    const Shape declared = input->shape.value_or(shape);
    if (declared.size() != shape.size()) {
      throw UserError("{}: input '{}' is [{}], so it needs {} sizes, not {}", option_name("shape"), name,
                      join(declared, ","), declared.size(), shape.size());
    }
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (const std::string* symbol = declared[axis].symbol_name()) replacements.emplace(*symbol, shape[axis]);
    }
  }
  for (const auto& [name, dtype, declared] : inputs) {
    if (const auto given = chosen.find(name); given != chosen.end()) {
      graph.add_input(name, {dtype, given->second});
      continue;
    }
    Shape shape = declared.value();
    for (Dim& size : shape) {
      if (size.symbol_name() && replacements.contains(*size.symbol_name())) size = replacements.at(*size.symbol_name());
    }
    graph.add_input(name, {dtype, shape});
  }
}

}  // namespace planish::importer
