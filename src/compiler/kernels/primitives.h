// The primitives with which kernels prepare stored weights. A recipe names them, as it does those of
// graph/primitives.h.
#pragma once

#include "ir/graph/op.h"

namespace planish::kernels {

/// Lays out quantised weights as `BlockLayout` describes.
extern const graph::OpDef kPackBlocks;
/// Lays out weights of f16 or bf16 as `WordLayout` describes.
extern const graph::OpDef kPackWords;
/// The two results of `balance`. The second takes the weights and the first.
extern const graph::OpDef kBalancingFactors, kBalanced;
/// The two results of `round_to_words`, likewise.
extern const graph::OpDef kWordFactors, kWordCodes;
/// What `locate_table` points to.
extern const graph::OpDef kTable;

}  // namespace planish::kernels
