// Products with weights on bf16 or on bytes. An operand is narrowed where it is computed, so that it is stored narrow.
#pragma once

#include "ir/graph/graph.h"

namespace planish::passes {

/// A tensor of f32 that products read, as it is or through views.
struct Operand {
  graph::Value source;
  int axis;  ///< Channel c of a product is element c of this axis, or of its repetitions.
  std::vector<const graph::Node*> products;
  /// Its other readers take the narrow form too, so that no f32 is stored.
  bool replaces_source = false;
  bool has_other_readers = false;
};

/// Of the products that are `wanted`, those whose depth suits words of `in_word` numbers.
std::vector<Operand> find_operands(const graph::Graph& graph, std::int64_t in_word,
                                   const std::function<bool(const graph::Node&)>& wanted);

/// How operands are stored and multiplied. The values are those of the graph being built.
class Coding {
 public:
  virtual ~Coding() = default;
  /// Nothing else reads the `exclusive` values, so the work of encoding may be merged with theirs.
  virtual graph::Value encode(const Operand& operand, graph::Value source, const std::set<graph::Value>& exclusive) = 0;
  virtual graph::Value decode(const Operand& operand, graph::Value codes) = 0;
  /// What `product` gives, in f32.
  virtual graph::Value multiply(const Operand& operand, const graph::Node& product, graph::Value codes,
                                graph::Value weights) = 0;
};

graph::GraphPtr narrow(const graph::Graph& graph, const std::vector<Operand>& operands, Coding& coding);

graph::GraphPtr narrow_to_bf16(const graph::Graph& graph, const std::vector<Operand>& operands);

/// `ranges` has an f32[3, channels] for each operand: the least, the greatest and the mean of its values.
graph::GraphPtr narrow_to_int8(const graph::Graph& graph, const std::vector<Operand>& operands,
                               const std::vector<Tensor>& ranges, std::int64_t weight_bits);

/// Moves a convolution's padding into its operand.
graph::Value padded_for(graph::Window& window, graph::Value x, graph::Value fill);

/// The product of bytes whose zero is the code `zero`, with the padding of a convolution at that code.
graph::Value multiply_codes(const graph::Node& product, graph::Value codes, int zero, graph::Value weights,
                            std::int64_t weight_bits = 8);

}  // namespace planish::passes
