#pragma once

#include "formats/onnx_model.h"
#include "graph/ops.h"

namespace planish::frontend::onnx {

using graph::Value;
using Values = std::vector<Value>;

/// One ONNX node with its operands imported. Each accessor throws UserError for what is missing or malformed.
class Call {
 public:
  Call(graph::Graph& graph, const formats::onnx::Node& node, Values inputs, std::int64_t opset)
      : graph_(graph), node_(node), inputs_(std::move(inputs)), opset_(opset) {}

  graph::Graph& graph() const { return graph_; }
  std::int64_t opset() const { return opset_; }
  std::int64_t num_outputs() const { return std::ssize(node_.outputs); }

  bool has_input(std::size_t position) const { return position < inputs_.size() && inputs_[position]; }
  Value input(std::size_t position) const;
  /// At least one, and none omitted.
  Values inputs() const;

  const formats::onnx::Attribute* attribute(std::string_view name) const;
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> otherwise = {}) const;
  double real(std::string_view name, double otherwise) const;
  std::string text(std::string_view name, const std::string& otherwise) const;
  Extents integers(std::string_view name, const Extents& otherwise) const;
  std::optional<Tensor> tensor(std::string_view name) const;

  /// A list that older opsets keep in the attribute `name` and newer ones in an input. It may be computed from shapes.
  std::optional<Shape> sizes(std::string_view name, std::size_t position) const;
  Shape required_sizes(std::string_view name, std::size_t position) const;
  /// The same, where each must be a number.
  std::optional<Extents> numbers(std::string_view name, std::size_t position) const;
  /// The same, counted from zero.
  std::optional<Extents> axes(std::size_t position, std::size_t rank) const;

 private:
  template <class T>
  T single(std::string_view name, std::vector<T> formats::onnx::Attribute::* list, std::optional<T> otherwise) const;

  graph::Graph& graph_;
  const formats::onnx::Node& node_;
  Values inputs_;
  std::int64_t opset_;
};

/// Counts a negative axis from the end.
int checked_axis(std::int64_t axis, std::size_t rank);
DType checked_dtype(std::int64_t element_type);
/// Rank 0, from any tensor of one element.
Value as_scalar(Value value);

/// An importer returns the node's results. It may leave out optional ones, which then must be unused.
using Importers = std::map<std::string, std::function<Values(const Call&)>, std::less<>>;

void add_elementwise_importers(Importers& importers);
void add_shape_importers(Importers& importers);
void add_network_importers(Importers& importers);

}  // namespace planish::frontend::onnx
