#pragma once

#include "base/error.h"
#include "import/onnx/item.h"
#include "import/onnx/unsupported.h"
#include "io/tensors/onnx_model.h"
#include "ir/graph/arithmetic.h"

namespace planish::importer::onnx {

class Scope;

/// One ONNX node with its operands imported. Each accessor throws UserError for what is missing or malformed.
///
/// The accessors also record what the importer has read, so that `refuse_unread` can refuse the rest. Asking only
/// whether an input or an attribute is there does not count as reading it.
class Call {
 public:
  Call(Scope& scope, const io::onnx::NodeProto& node, Items inputs, std::int64_t opset);

  Scope& scope() const { return scope_; }
  graph::Graph& graph() const;
  std::int64_t opset() const { return opset_; }
  std::int64_t num_outputs() const { return std::ssize(node_.outputs); }
  bool has_output(std::size_t position) const {
    return position < node_.outputs.size() && !node_.outputs[position].empty();
  }

  /// All inputs, without marking any as read. This is for wrappers that hand them on to an importer.
  const Items& items() const { return inputs_; }
  /// The inputs from `first` on. Throws if one of them is omitted.
  Items items_from(std::size_t first) const;
  bool has_input(std::size_t position) const { return position < inputs_.size() && inputs_[position]; }
  const Item& item(std::size_t position) const;
  /// An input that must be a plain tensor. One of a narrow type (see types.h) is refused, since it holds only codes.
  Value input(std::size_t position) const;
  /// As above, for an input that must have this rank.
  Value input(std::size_t position, int rank) const;
  /// An input that may be omitted, and is then an empty Value.
  Value optional(std::size_t position) const { return has_input(position) ? input(position) : Value(); }
  /// All inputs. Throws if there is none, or if one is omitted.
  Values inputs() const;
  /// The same node, with each operand replaced by the one in its position. Both calls share what has been read.
  Call with(Items inputs) const;

  bool has_attribute(std::string_view name) const;
  /// The attribute, or null if the node lacks it. A single value is accepted for a list of its kind, and the reverse.
  const io::onnx::Attribute* attribute(std::string_view name, io::onnx::Attribute::Kind kind) const;
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> otherwise = {}) const;
  /// An integer attribute that must be at least 1.
  std::int64_t count(std::string_view name, std::optional<std::int64_t> otherwise = {}) const;
  /// As `count`, but an absent attribute and one that is 0 both give nothing.
  std::optional<std::int64_t> count_if_set(std::string_view name) const;
  /// An integer attribute that must be among `choices`. The first of those is the default.
  std::int64_t one_of(std::string_view name, const Extents& choices) const;
  bool flag(std::string_view name, bool otherwise = false) const {
    return one_of(name, otherwise ? Extents{1, 0} : Extents{0, 1}) == 1;
  }
  /// Checks an attribute that only repeats what the operands' shapes say.
  void confirm(std::string_view name, const Dim& size) const;
  /// The attribute "axis", with a negative one counted from the end.
  int axis(int rank, std::optional<std::int64_t> otherwise = {}) const;
  double real(std::string_view name, double otherwise) const;
  std::string text(std::string_view name, const std::string& otherwise) const;
  /// A string attribute that must be among `choices`. The first of those is the default.
  std::string choice(std::string_view name, const std::vector<std::string>& choices) const;
  /// A list of integers. An empty list gives `otherwise`, as an absent one does.
  Extents integers(std::string_view name, const Extents& otherwise) const;
  std::vector<float> reals(std::string_view name) const;
  const io::onnx::GraphProto& subgraph(std::string_view name) const;

  /// A list that older opsets keep in the attribute `name` and newer ones in an input. Entries that follow neither from
  /// constants nor from shapes are measured during the run. None may be negative, unless `is_signed`. An operator that
  /// knows the list's `length` can also take an input whose length is not fixed.
  std::optional<Shape> sizes(std::string_view name, std::size_t position, bool is_signed = false,
                             std::optional<std::int64_t> length = {}) const;
  Shape required_sizes(std::string_view name, std::size_t position, bool is_signed = false,
                       std::optional<std::int64_t> length = {}) const;
  /// An input as a vector of i64 whose length is fixed.
  Value list(std::string_view name, std::size_t position, std::optional<std::int64_t> length = {}) const;
  /// As `required_sizes`, for a list of one entry.
  Dim size(std::string_view name, std::size_t position, bool is_signed = false) const;
  /// As `sizes`, where each entry must be known while compiling.
  std::optional<Extents> numbers(std::string_view name, std::size_t position) const;
  /// As `numbers`, for the one number "axis", with a negative one counted from the end.
  int axis_input(std::size_t position, std::size_t rank, std::int64_t otherwise) const;

  /// Throws Unsupported for the first attribute or input that was not read, unless `is_harmless` allows that.
  void refuse_unread() const;

 private:
  struct Reading {
    std::set<const io::onnx::Attribute*> attributes;
    std::set<std::size_t> inputs;
    std::set<std::size_t> with_type;  ///< The inputs that were read as items, so that a narrow type was noticed.
  };

  template <class T>
  T single(std::string_view name, io::onnx::Attribute::Kind kind, std::vector<T> io::onnx::Attribute::* values,
           std::optional<T> otherwise) const;

  Scope& scope_;
  const io::onnx::NodeProto& node_;
  Items inputs_;
  std::int64_t opset_;
  std::shared_ptr<Reading> read_ = std::make_shared<Reading>();
};

/// The model can be compiled only once more is known of its inputs.
class NeedsInputs : public UserError {
 public:
  NeedsInputs(const std::string& message, std::set<std::string> values, bool shapes, Dim size = {})
      : UserError("{}", message), values(std::move(values)), shapes(shapes), size(std::move(size)) {}

  std::set<std::string> values;  ///< The inputs whose elements matter.
  bool shapes;                   ///< True if the free sizes matter.
  Dim size;                      ///< The free size that would have to be fixed, if any.
};

/// Counts a negative axis from the end.
int checked_axis(std::int64_t axis, std::size_t rank);
Extents checked_axes(Extents axes, std::size_t rank);
/// As `checked_axes`, where no axis may be named twice.
Extents distinct_axes(const Extents& axes, std::size_t rank);
/// The value of a size that must be known while compiling. Throws NeedsInputs, about `what`, if it is free.
std::int64_t fixed(const Dim& size, std::string_view what);
/// Turns the result of `Call::list` into sizes, as `Call::sizes` does.
Shape sizes_in(Value list, std::string_view name, bool is_signed = false);

/// An importer returns the node's results. It may leave out optional ones, which then must be unused.
using Importer = std::function<Items(const Call&)>;
/// By operator, with its domain and a dot in front unless that is the standard one.
using Importers = std::map<std::string, Importer, std::less<>>;

/// Computes on f16 and bf16 operands in f32, and gives the results their type without rounding them.
Importer in_f32(Importer importer);

/// Wraps the importer of an operator that only moves elements. Its results get the narrow type of its first input.
Importer moving(Importer importer);

const Importers& importers();

/// True for an attribute or an input that may go unread. `operation` is named as in Importers.
bool is_harmless(const std::string& operation, const std::string& attribute);
bool is_harmless(const std::string& operation, std::size_t input);

}  // namespace planish::importer::onnx
