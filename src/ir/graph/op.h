#pragma once

#include <array>
#include <string_view>

#include "ir/graph/graph.h"
#include "ir/loop/builder.h"

namespace planish::graph {

/// What fusion and lowering need to know of a primitive.
enum class OpKind : std::uint8_t {
  source,       ///< Already in memory.
  view,         ///< Each element is some element of its input, so it costs only index arithmetic.
  elementwise,  ///< Each element comes from the same position of its inputs, which broadcast along extents of 1.
  map,          ///< Each element is cheap, and reads its inputs elsewhere.
  lookup,       ///< Like a map, but it reads at positions that are data, so its inputs must be in memory.
  reduction,    ///< Each element reads many. Its input may be computed on the way.
  contraction,  ///< Reads each input element many times, so its inputs must be in memory.
  concat,       ///< Its inputs are placed side by side.
  opaque,       ///< Brings its own loops, as kRoutineAttr. Its inputs and result are dense.
  control,      ///< The host program carries it out: it defines sizes, or runs regions.
};

enum class Reduction : std::uint8_t { sum, max, product };
constexpr std::array<std::string_view, 3> enumerator_names(Reduction /*kind*/) { return {"sum", "max", "product"}; }
/// How a reduce, pool, cumulative or scatter node combines elements.
constexpr AttributeKey<Reduction> kReductionAttr{"kind"};

/// Lets a tensor expression read other tensors without knowing whether they are stored, fused, or read a vector at a
/// time. Indices are symbolic.
class Elements {
 public:
  using Term = std::function<loop::PrimExpr(Elements&, const Shape&)>;

  virtual ~Elements() = default;
  virtual loop::Builder& builder() = 0;
  virtual loop::PrimExpr read(Value value, const Shape& index) = 0;
  /// `otherwise` where the index is out of range.
  virtual loop::PrimExpr read_or(Value value, const Shape& index, const loop::PrimExpr& otherwise) = 0;
  /// Turns an index into an i64 value.
  virtual loop::PrimExpr number(const Dim& index) = 0;
  /// Turns an i64 value that is known to be in range into an index.
  virtual Dim index(const loop::PrimExpr& number) = 0;
  /// Combines `term` over every index of `extents`, in any order.
  virtual loop::PrimExpr reduce(Reduction kind, ElementType dtype, const Shape& extents, const Term& term) = 0;
};

/// The operands of a reference computation. Floats may arrive in a wider type than their declared one.
struct ReferenceCall {
  const Node& node;
  const std::vector<HostTensor>& inputs;
  SizeValues& sizes;  ///< Control flow adds those that it defines.

  ElementType dtype() const { return node.types[0].dtype; }
  Extents shape() const { return evaluate(node.types[0].shape, sizes); }
  Extents extents(AttributeKey<Shape> key) const { return evaluate(node.get(key), sizes); }
  std::int64_t size(AttributeKey<Dim> key) const { return node.get(key).evaluate(sizes); }
};

/// A primitive: everything about it, in one place.
struct OpDef {
  std::string_view name;
  OpKind kind;
  ValueStage earliest_stage = ValueStage::constant;
  /// The primitive commutes with transposition, once its lists of sizes are permuted and its kAxisAttr is renumbered.
  bool treats_axes_alike = false;

  std::vector<TensorType> (*infer)(const Node&) = nullptr;
  /// Plain and exact: integers wrap as declared, and floats are computed in f64.
  std::vector<HostTensor> (*reference)(const ReferenceCall&) = nullptr;
  /// For a view: where in the input an element is.
  Shape (*source_index)(const Node&, const Shape& index) = nullptr;
  /// For a primitive that computes: its tensor expression, which is one element of the result as loop IR.
  loop::PrimExpr (*element)(const Node&, Elements&, const Shape& index) = nullptr;
  /// For integer arithmetic that can be done on symbolic sizes.
  std::optional<Dim> (*on_sizes)(const Shape& operands) = nullptr;
};

/// The commonest type rule: kElementTypeAttr and kShapeAttr. Where the node lacks one, its first operand's applies.
std::vector<TensorType> declared_type(const Node& node);

std::string name_of(Reduction kind);
using planish::name_of;
/// What a reduction of nothing gives.
loop::PrimExpr identity_of(Reduction kind, loop::Type type);
loop::PrimExpr combine(Reduction kind, const loop::PrimExpr& a, const loop::PrimExpr& b);

}  // namespace planish::graph
