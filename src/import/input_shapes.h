#pragma once

#include <variant>

#include "ir/graph/graph.h"

namespace planish::importer {

/// The shapes that the user chose for inputs, by name. A size is a number, or a name that leaves it free.
using InputShapes = std::map<std::string, Shape>;

/// Parses "data=1x3xHxW" into the input's name and its sizes. Commas may separate the sizes instead, which a name that
/// holds an x needs.
std::pair<std::string, std::vector<std::variant<std::int64_t, std::string>>> parse_input_shape(const std::string& text);

struct DeclaredInput {
  std::string name;
  ElementType dtype;
  std::optional<Shape> shape;  ///< May be absent if the user chose a shape.
};

/// Adds the inputs to `graph`, with the chosen shapes over the declared ones. A named size that is pinned in one input
/// is pinned in all.
void add_inputs(graph::Graph& graph, const std::vector<DeclaredInput>& inputs, const InputShapes& chosen);

}  // namespace planish::importer
