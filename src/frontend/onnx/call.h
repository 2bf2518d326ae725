#pragma once

#include "base/error.h"
#include "formats/onnx_model.h"
#include "frontend/onnx/item.h"
#include "graph/arithmetic.h"

namespace planish::frontend::onnx {

class Scope;

/// One ONNX node with its operands imported. Each accessor throws UserError for what is missing or malformed.
class Call {
 public:
  Call(Scope& scope, const formats::onnx::Node& node, Items inputs, std::int64_t opset)
      : scope_(scope), node_(node), inputs_(std::move(inputs)), opset_(opset) {}

  Scope& scope() const { return scope_; }
  graph::Graph& graph() const;
  std::int64_t opset() const { return opset_; }
  std::int64_t num_outputs() const { return std::ssize(node_.outputs); }
  bool has_output(std::size_t position) const {
    return position < node_.outputs.size() && !node_.outputs[position].empty();
  }

  const Items& items() const { return inputs_; }
  bool has_input(std::size_t position) const { return position < inputs_.size() && inputs_[position]; }
  const Item& item(std::size_t position) const;
  Value input(std::size_t position) const;
  /// The same, which must have this rank.
  Value input(std::size_t position, int rank) const;
  /// No value if it is left out.
  Value optional(std::size_t position) const { return has_input(position) ? input(position) : Value(); }
  /// At least one, and none omitted.
  Values inputs() const;
  /// The same node on other operands.
  Call with(Items inputs) const { return {scope_, node_, std::move(inputs), opset_}; }

  const formats::onnx::Attribute* attribute(std::string_view name) const;
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> otherwise = {}) const;
  /// The same, which must be at least 1.
  std::int64_t count(std::string_view name, std::optional<std::int64_t> otherwise = {}) const;
  bool flag(std::string_view name, bool otherwise = false) const { return integer(name, otherwise ? 1 : 0) != 0; }
  /// Counted from zero.
  int axis(int rank, std::optional<std::int64_t> otherwise = {}) const;
  double real(std::string_view name, double otherwise) const;
  std::string text(std::string_view name, const std::string& otherwise) const;
  /// One of `choices`, of which the first is the default.
  std::string choice(std::string_view name, const std::vector<std::string>& choices) const;
  Extents integers(std::string_view name, const Extents& otherwise) const;
  const formats::onnx::Graph& subgraph(std::string_view name) const;

  /// A list that older opsets keep in the attribute `name` and newer ones in an input. Entries that follow neither from
  /// constants nor from shapes are measured during the run. None may be negative, unless `is_signed`.
  std::optional<Shape> sizes(std::string_view name, std::size_t position, bool is_signed = false) const;
  Shape required_sizes(std::string_view name, std::size_t position, bool is_signed = false) const;
  /// The same for a list of one.
  Dim size(std::string_view name, std::size_t position, bool is_signed = false) const;
  /// The same, where each must be known while compiling.
  std::optional<Extents> numbers(std::string_view name, std::size_t position) const;
  /// The same, counted from zero.
  std::optional<Extents> axes(std::size_t position, std::size_t rank) const;

 private:
  template <class T>
  T single(std::string_view name, std::vector<T> formats::onnx::Attribute::* list, std::optional<T> otherwise) const;

  Scope& scope_;
  const formats::onnx::Node& node_;
  Items inputs_;
  std::int64_t opset_;
};

/// The model can be compiled only once more is known of its inputs.
class NeedsInputs : public UserError {
 public:
  NeedsInputs(const std::string& message, std::set<std::string> values, bool shapes, Dim size = {})
      : UserError("{}", message), values(std::move(values)), shapes(shapes), size(std::move(size)) {}

  std::set<std::string> values;  ///< The inputs whose elements matter.
  bool shapes;                   ///< Whether the free sizes do.
  Dim size;                      ///< One that had to be fixed.
};

/// Counts a negative axis from the end.
int checked_axis(std::int64_t axis, std::size_t rank);
/// Throws NeedsInputs for a size that is free. `what` is the subject of its message.
std::int64_t fixed(const Dim& size, std::string_view what);
/// Rank 0, from any tensor of one element.
Value as_scalar(Value value);
Extents axes_from(int first, Value x);
/// i64 positions along an axis of `extent`, with negative ones counted from its end. One out of range fails the run.
Value checked_positions(Value indices, const Dim& extent);
/// 0, 1, 2... along `axis` of a tensor of `rank`.
Value positions_along(graph::Graph& graph, const Dim& count, int axis, int rank);

/// An importer returns the node's results. It may leave out optional ones, which then must be unused.
using Importer = std::function<Items(const Call&)>;
/// By operator, with its domain and a dot in front unless that is the standard one.
using Importers = std::map<std::string, Importer, std::less<>>;

/// Computes on f16 and bf16 operands in f32, and gives the results their type without rounding them.
Importer in_f32(Importer importer);

/// For an operator that only moves elements, so that its results have the narrow type of its first input.
Importer moving(Importer importer);

const Importers& importers();

}  // namespace planish::frontend::onnx
