// Low precision: products with weights on bf16 or int8. An operand is rounded where it is computed, so that the
// rounding fuses into that kernel and only the small form is stored.
#pragma once

#include "ir/graph/graph.h"

namespace planish::passes {

/// A tensor of f32 that products read, as it is or through views.
struct LowPrecisionOperand {
  graph::Value source;
  int axis;  ///< Channel c of a product is element c of this axis, or of its repetitions.
  std::vector<const graph::Node*> products;
  /// The source's other readers decode the low-precision form, so that no f32 is stored.
  bool replaces_source = false;
  bool has_other_readers = false;
  std::size_t number = 0;  ///< Its position in the list of `find_operands`.
};

/// Returns whether `node` is a product by weights that can be packed in dot groups of `dot_group` numbers.
bool suits_dot_groups(const graph::Node& node, std::int64_t dot_group);

/// The left operands of the `wanted` products whose depth suits dot groups of `dot_group` numbers.
std::vector<LowPrecisionOperand> find_operands(const graph::Graph& graph, std::int64_t dot_group,
                                               const std::function<bool(const graph::Node&)>& wanted);

/// The chain of views that leads from `source` to `value`, in order.
std::vector<const graph::Node*> views_between(graph::Value source, graph::Value value);

/// How operands are stored and multiplied. The values are those of the graph being built.
class OperandCoding {
 public:
  virtual ~OperandCoding() = default;
  /// Nothing else reads the `exclusive` values, so the work of encoding may be merged with theirs.
  virtual graph::Value encode(const LowPrecisionOperand& operand, graph::Value source,
                              const std::set<graph::Value>& exclusive) = 0;
  virtual graph::Value decode(const LowPrecisionOperand& operand, graph::Value codes) = 0;
  /// Computes `product` from the codes, with a result in f32.
  virtual graph::Value multiply(const LowPrecisionOperand& operand, const graph::Node& product, graph::Value codes,
                                graph::Value weights) = 0;
};

/// Rewrites the products of `operands` to multiply in the low precision of `coding`.
graph::GraphPtr multiply_in_low_precision(const graph::Graph& graph, const std::vector<LowPrecisionOperand>& operands,
                                          OperandCoding& coding);

std::unique_ptr<OperandCoding> bf16_coding();

/// Moves a convolution's padding into its operand.
graph::Value padded_for(graph::Window& window, graph::Value x, graph::Value fill);

/// The product of bytes whose zero is the code `zero`, with the padding of a convolution at that code.
graph::Value multiply_codes(const graph::Node& product, graph::Value codes, int zero, graph::Value weights,
                            std::int64_t weight_bits = 8);

}  // namespace planish::passes
