// How far a kernel's result may be from the reference, given TOSA's bound for each operator in it.
#pragma once

#include "ir/graph/graph.h"

namespace planish::verify {

/// Both ends are f64, and NaN where nothing can be said.
struct AllowedRange {
  HostTensor low;
  HostTensor high;
};

/// TOSA allows each dot product an error that grows with its length, and their root mean square a smaller one.
enum class Allowance : std::uint8_t { each, on_average };

/// What a kernel does that its nodes do not say.
struct Liberties {
  bool mixes_pixels = false;     ///< Winograd's error at one pixel depends on the others.
  bool rounds_operands = false;  ///< To 8 bits for quantised weights.
  bool pairs_products = false;   ///< The error of a paired product follows the norms of its row and its column.
  bool takes_words = false;      ///< The operands of its products are rounded to 16-bit integers.
  bool rounds_to_bf16 = false;   ///< Attention rounds the operands of both its products.

  ElementType type_in_attention() const {
    return rounds_to_bf16 ? ElementType::bf16 : takes_words ? ElementType::i16 : ElementType::f32;
  }
  /// The bound that these call for, as reports name it. Empty for the usual ones.
  std::string_view name_of_bound() const;
};

/// Follows one kernel's nodes back to the values that it reads.
class Bounds {
 public:
  /// Adds to `sizes` those that the nodes define.
  Bounds(const std::map<graph::Value, HostTensor>& stored, SizeValues& sizes, Liberties liberties)
      : stored_(stored), sizes_(sizes), liberties_(liberties) {}

  const HostTensor& reference(graph::Value value);
  /// The interval that each element may lie in, or nothing if the value must be exact.
  const std::optional<AllowedRange>& range(graph::Value value, Allowance allowance);

  /// The nodes that `reference` has computed, in order.
  const std::vector<const graph::Node*>& nodes() const { return nodes_; }

 private:
  std::vector<HostTensor> operands_of(const graph::Node& node);
  bool has_exact_operands(const graph::Node& node, Allowance allowance);
  HostTensor apply(const graph::Node& node, std::vector<HostTensor> inputs);
  AllowedRange range_or_point(graph::Value value, Allowance allowance);
  std::optional<AllowedRange> derive(graph::Value value, Allowance allowance);
  AllowedRange of_ends(const graph::Node& node, Allowance allowance);
  AllowedRange of_corners(const graph::Node& node, Allowance allowance);
  AllowedRange of_sums(const graph::Node& node, Allowance allowance);
  AllowedRange of_word_products(const graph::Node& node, Allowance allowance);
  AllowedRange of_byte_products(const graph::Node& node, Allowance allowance);
  const HostTensor& magnitude(const graph::Node& node);
  HostTensor sum_of_terms(const graph::Node& node, const std::vector<HostTensor>& sizes);

  const std::map<graph::Value, HostTensor>& stored_;
  SizeValues& sizes_;
  Liberties liberties_;
  std::vector<const graph::Node*> nodes_;
  std::map<graph::Value, HostTensor> references_;
  std::map<const graph::Node*, HostTensor> magnitudes_;
  std::map<std::pair<graph::Value, Allowance>, std::optional<AllowedRange>> ranges_;
};

}  // namespace planish::verify
