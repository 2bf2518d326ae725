// Primitives that rank elements: the best few along an axis, and non-maximum suppression.
#pragma once

#include "ir/graph/op.h"

namespace planish::ops {

// ops/ordered.cpp
extern const graph::OpDef kTopK;
constexpr graph::AttributeKey<bool> kDescendingAttr{"descending"};

/// The positions of the `count` greatest elements along `axis`, or of the least, with the most extreme first. Equal
/// elements keep their order, and NaN is the greatest.
graph::Value top_k(graph::Value x, int axis, const Dim& count, bool is_descending);

/// A `top_k` or `argsort` node, which ranks [outer, length, inner] along the middle axis into [outer, count, inner].
struct Ranking {
  static Ranking of(const graph::Node& node);

  Dim outer;
  Dim length;
  Dim inner;
  Dim count;
  bool is_descending;
};

// ops/suppression.cpp
extern const graph::OpDef kSuppress;
constexpr graph::AttributeKey<bool> kFromCentresAttr{"from_centres"};

/// The operands of non-maximum suppression, all in f32 and in the node's order.
struct Suppression {
  static Suppression of(const graph::Node& node);

  /// [batch, boxes, 4]: two opposite corners, or a centre and two sides if `from_centres`.
  graph::Value boxes;
  graph::Value scores;           ///< [batch, classes, boxes]. A box whose score is NaN is never picked.
  graph::Value iou_threshold;    ///< Of rank 0. A box goes if its intersection over union with a picked one is greater.
  graph::Value score_threshold;  ///< Of rank 0, or missing. Only boxes with a greater score take part.
  bool from_centres;
};

/// i64[batch, classes, most]: the boxes that are picked for each class, from the best score down, and then -1. Of equal
/// scores, the earlier box is the better.
graph::Value suppress(const Suppression& operands, const Dim& most);

}  // namespace planish::ops
