#include "ir/graph/primitives.h"

#include "ir/graph/compaction.h"
#include "ir/graph/fourier.h"
#include "ir/graph/ops.h"
#include "ir/graph/ranking.h"
#include "ir/graph/resample.h"
#include "ir/graph/stored_weights.h"

namespace planish::ops {

const OpDef* find_primitive(std::string_view name) {
  static constexpr std::array kStorable{
      &kParameter, &kConstant,   &kSizes,   &kIota,       &kAdd,     &kSub,       &kMul,        &kDiv,
      &kNeg,       &kAbs,        &kMinimum, &kMaximum,    &kLess,    &kEqual,     &kSelect,     &kCast,
      &kBounded,   &kMath,       &kAnd,     &kOr,         &kXor,     &kShiftLeft, &kShiftRight, &kBitCast,
      &kThreefry,  &kTake,       &kScatter, &kCumulative, &kArgsort, &kReshape,   &kTranspose,  &kSlice,
      &kBroadcast, &kPad,        &kConcat,  &kReduce,     &kMatmul,  &kConv,      &kPool,       &kGather,
      &kRecode,    &kJoinBlocks, &kFourier, &kCompact,    &kTopK,    &kResample};
  const auto found = std::ranges::find(kStorable, name, &OpDef::name);
  return found == kStorable.end() ? nullptr : *found;
}

}  // namespace planish::ops
