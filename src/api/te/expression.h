// What the handles of planish/te.h refer to.
#pragma once

#include "api/te/ranges.h"
#include "base/error.h"
#include "ir/graph/graph.h"
#include "ir/loop/builder.h"
#include "planish/te.h"
#include "run/module/types.h"

namespace planish::detail {

struct Expression {
  enum class Kind : std::uint8_t {
    index,   ///< An integer made of sizes and axes. Like `number`, it takes its type from the other operand.
    number,  ///< A float.
    apply,
    choice,
    read,
    reduction,
    call,
    address,  ///< Of a tensor, as an argument of a call.
  };
  /// Emits the loop IR of a call. Operands are never f16 or bf16, and the result is cast to the expression's type.
  using Generate = std::function<loop::PrimExpr(loop::Builder&, const std::vector<loop::PrimExpr>&)>;

  Kind kind;
  Dtype dtype;
  std::string name;  ///< Of the function, the reduction or the C symbol.
  std::vector<te::Expr> operands;
  Generate generate;
  Dim index;
  double number = 0;
  std::optional<te::Tensor> tensor;
  std::vector<te::Axis> axes;
  std::string library;
};

struct Loop {
  std::string name;
  std::string symbol;  ///< The loop variable, which counts from zero and is unique to this loop.
  Dim extent;
  bool is_reduction;
};

struct Operation {
  bool is_placeholder() const { return !term && !external; }
  /// `axes`, and then `reduce_axes`.
  std::vector<te::Axis> all_axes() const;
  te::LoopExtents loop_extents() const;

  std::string name;
  Dtype dtype;
  Shape shape;
  std::vector<te::Tensor> inputs;

  // For a `compute`: the expression of an element, or the term that `reduction` combines.
  std::optional<te::Expr> term;
  std::string reduction;
  std::vector<te::Axis> axes;
  std::vector<te::Axis> reduce_axes;

  /// For an external operation: adds it to a graph, given the values of `inputs`.
  std::function<graph::Value(graph::Graph&, const std::vector<graph::Value>&)> external;
  Shape passed_sizes;  ///< The sizes that the external calls take as arguments.
};

}  // namespace planish::detail

namespace planish::te {

using detail::Expression;
using detail::Operation;
using Kind = Expression::Kind;

inline Expr make(Expression node) { return Expr(std::make_shared<const Expression>(std::move(node))); }
inline Expr from_index(const Dim& index) { return make({.kind = Kind::index, .dtype = int64, .index = index}); }
inline const std::string& symbol_of(const Axis& axis) { return axis.loop().symbol; }

/// Makes a loop from zero to `extent`. Used as an index, the axis is that loop's variable plus `begin`.
Axis make_axis(const std::string& name, const Dim& extent, bool is_reduction, const Dim& begin = 0);
/// A symbol for [0, extent).
Dim counter(const std::string& symbol, const Dim& extent);
/// True if `value` is made of sizes alone, without an axis or a loop variable.
bool is_size(const Dim& value);
/// Converts the sizes of a tensor called `owner`. Throws UserError unless each is an integer made of sizes.
Shape to_shape(const std::vector<Expr>& sizes, std::string_view owner);

/// Calls `visit` for each part of `expr`, with whether it lies only on one side of an if_then_else.
void for_each_part(const Expr& expr, const std::function<void(const Expression&, bool is_conditional)>& visit);

}  // namespace planish::te
