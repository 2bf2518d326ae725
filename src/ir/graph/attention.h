// The attention primitive: softmax(modifier(Q K^T)) V, over keys that are dense, ragged, or the pages of a KV cache.
//
// The primitive knows grouped-query attention (GQA) and which keys each query sees, since those decide its loops. All
// else that a model does to its scores, such as scaling, soft caps, masks and ALiBi, is the score modifier: a region of
// ordinary nodes, which kernels evaluate a vector of scores at a time.
#pragma once

#include <array>
#include <functional>
#include <vector>

#include "ir/graph/state.h"

namespace planish::ops {

extern const graph::OpDef kAttention;

/// What a query gets whose softmax has no value.
enum class UndefinedRows : std::uint8_t {
  nan,             ///< NaN, as from a plain softmax.
  zero_if_masked,  ///< Weights of zero if all its scores are minus infinity, and otherwise NaN.
  zero,            ///< Weights of zero, also if a score is NaN or infinity.
};
constexpr std::array<std::string_view, 3> enumerator_names(UndefinedRows /*rows*/) {
  return {"nan", "zero_if_masked", "zero"};
}

/// In a cache of words, the codes of a key have at most this Euclidean norm before they are rounded, as those of a
/// query do. Their product then fits 32 bits, and a few large elements cost the others as few bits as they can.
inline constexpr int kLargestKeyNorm = 46000;
/// Each code of a key or a query stays within this, so that a paired product can add two in 16 bits.
inline constexpr int kLargestKeyCode = INT16_MAX / 2;
/// The codes of a value stay within this, which leaves room to sum a page's products in 32 bits.
inline constexpr int kLargestValueCode = 8191;

/// Each query belongs to a sequence, and sees only keys of that sequence. There are three layouts of keys:
///
///   dense   keys [batch, kv_heads, keys, depth]; each entry of the batch is a sequence
///   ragged  keys [1, kv_heads, keys, depth]; `key_starts` cuts them into sequences
///   paged   keys [pages, kv_heads, depth, 64]; `block_table` names each sequence's pages
///
/// Values are [..., keys or 64, width] in each. Both may be f32, f16 or bf16. Each of their heads serves a GQA group of
/// consecutive heads of the queries. Any operand may be a view, and integers that are out of range are clamped.
struct AttentionOperands {
  graph::Value queries;  ///< f32[batch, heads, queries, depth]. Unless the keys are dense, the batch is 1.
  graph::Value keys;
  graph::Value values;

  /// Dense keys may come in two parts, of which these are the first.
  graph::Value past_keys = {};
  graph::Value past_values = {};

  graph::Value sequences = {};    ///< i64[queries], unless the keys are dense: each query's sequence.
  graph::Value key_starts = {};   ///< i64[sequences + 1], rising: where each sequence's keys start, and the last end.
  graph::Value block_table = {};  ///< i64[sequences, blocks]: the page of each block of 64 positions.

  /// i64[batch or 1, queries or 1], both optional: a query sees the positions from `begin` up to before `end` of its
  /// sequence. Other keys take no part, whatever they hold, and kernels skip them. A query that sees none gives zeros.
  graph::Value begin = {};
  graph::Value end = {};

  /// f32[heads], optional: the score of one more key, whose value is zero. The modifier does not apply to it.
  graph::Value sinks = {};
  UndefinedRows undefined_rows = UndefinedRows::nan;

  /// f32[pages, kv_heads, 64], for a cache of words: paged keys and values of i16, which are multiplied by the scale of
  /// their position. Kernels then round the queries and the softmax's weights to words too. The depth must be even.
  graph::Value key_scales = {};
  graph::Value value_scales = {};

  bool is_dense() const { return !sequences; }
  Dim gqa_group() const;
  /// The most keys that a sequence can have.
  Dim most_keys() const;
  /// [batch, heads, queries, most_keys]
  Shape scores_shape() const { return {queries.dim(0), queries.dim(1), queries.dim(2), most_keys()}; }
};

/// Makes a value of the outer graph available to a score modifier.
using Capture = std::function<graph::Value(graph::Value outer)>;
/// Takes the products of queries and keys, f32 of `scores_shape`, and returns the scores of the softmax. It may use
/// element-wise nodes, views, `take` and `iota`, which gives the index along any axis. A key's index is its position
/// in its sequence. Each result may read only its own product.
using ScoreModifier = std::function<graph::Value(graph::Value products, const Capture& capture)>;

/// Returns f32[batch, heads, queries, width]. Throws UserError if the operands do not fit each other.
graph::Value attention(AttentionOperands operands, const ScoreModifier& modifier);
/// The attention `old` on other operands with the same `scores_shape`, and with these values as its captures.
graph::Value attention_like(const graph::Node& old, const AttentionOperands& operands,
                            const std::vector<graph::Value>& captures);

/// The operands of an attention node. `inputs` stand in for the node's own.
AttentionOperands attention_operands(const graph::Node& node, const std::vector<graph::Value>& inputs);
inline AttentionOperands attention_operands(const graph::Node& node) { return attention_operands(node, node.inputs); }
/// Where the captured values start among an attention node's inputs. The region's inputs are the products, then those.
std::size_t first_capture(const graph::Node& node);

/// The numbers, in f64, of a cache of words that has its positions along `axis`.
HostTensor scaled_codes(const HostTensor& codes, const HostTensor& scales, std::int64_t axis);

/// The primitive's reference, in steps, so that `verify` can follow errors through them. All results are f64.
class AttentionReference {
 public:
  explicit AttentionReference(const graph::ReferenceCall& call);

  /// Of `scores_shape`, with zeros for the keys that a query does not see.
  HostTensor products() const;
  HostTensor modified(const HostTensor& products) const;
  HostTensor softmax(const HostTensor& scores) const;
  HostTensor weighted_values(const HostTensor& weights) const;

  /// The same attention on the absolute values of its queries, keys and values.
  AttentionReference of_magnitudes() const;

 private:
  struct QueryRow;

  const HostTensor& tensor(graph::Value operand) const;
  std::int64_t integer(graph::Value operand, const Extents& index, std::int64_t low, std::int64_t high) const;
  void for_each_row(const std::function<void(const QueryRow&)>& visit) const;
  /// The first element of a key or a value. Those of consecutive positions are `pitch` apart.
  const double* find(const QueryRow& row, std::int64_t position, graph::Value past, graph::Value rest,
                     std::int64_t pitch) const;

  const graph::ReferenceCall& call_;
  AttentionOperands operands_;
  Extents shape_;  ///< Of the scores.
  std::map<graph::Value, HostTensor> tensors_;
};

}  // namespace planish::ops
