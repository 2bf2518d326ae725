// What GGUF cannot say of a matrix: an order of its columns, and an adapter. These terms lie beside "NAME.weight" in a
// model's file until the graph applies them, or `with_merged_terms` folds them in.
#pragma once

#include <optional>

#include "io/tensors/tensor_file.h"
#include "ir/graph/graph.h"

namespace planish::importer::models {

inline constexpr std::string_view kInputOrder = ".input_order";
inline constexpr std::string_view kLoraA = ".lora_a";
inline constexpr std::string_view kLoraB = ".lora_b";
inline constexpr std::string_view kDoraScale = ".dora_scale";

/// With W as the stored matrix times its ".scale", the product is dora_scale * (W x[input_order] + lora_b lora_a x).
/// For a stack, each term has an axis of experts first.
struct MatrixTerms {
  /// Makes a parameter of the graph.
  using Loader = std::function<graph::Value(const io::LazyTensor&)>;

  /// The terms of `matrix`, such as "blk.0.attn_q", which has this shape. Throws FormatError for one that does not fit.
  static MatrixTerms find(const io::TensorFile& model, const std::string& matrix, const Extents& shape);

  bool empty() const { return !input_order && !lora_a; }
  std::vector<std::string> names() const;
  /// The terms for these rows of a single matrix.
  MatrixTerms rows(const Extents& order) const;

  /// What the stored matrix multiplies. For a stack, `experts` is as in `ops::StoredWeights`.
  graph::Value ordered(graph::Value x, const Loader& load, graph::Value experts = {}) const;
  /// From `product`, which is that of W, and the `x` that `ordered` was given.
  graph::Value adapted(graph::Value product, graph::Value x, const Loader& load, graph::Value experts = {}) const;
  /// The same for a table, whose `rows` were gathered at `positions`. A table has only lora_a and lora_b.
  graph::Value adapted_rows(graph::Value rows, graph::Value positions, const Loader& load) const;

  std::optional<io::LazyTensor> input_order;  ///< i64[inputs]
  std::optional<io::LazyTensor> lora_a;       ///< f32[rank, inputs]
  std::optional<io::LazyTensor> lora_b;       ///< f32[outputs, rank]
  std::optional<io::LazyTensor> dora_scale;   ///< f32[outputs]
};

/// True for the name of a term that comes from an adapter.
bool is_adapter_term(std::string_view name);
/// True for an order or a scale that came with its matrix's quantisation, and so does not apply to other weights.
bool undoes_quantization(const io::TensorFile& model, const std::string& name);
/// "blk.0.attn_q" of "blk.0.attn_q.lora_a".
std::string matrix_of(const std::string& name);
/// The weights of `matrix`. An output layer without any has the embeddings'.
const io::LazyTensor* find_matrix(const io::TensorFile& model, const std::string& matrix);

}  // namespace planish::importer::models
