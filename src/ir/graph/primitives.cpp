#include "ir/graph/primitives.h"

#include "ir/graph/ops.h"
#include "ir/graph/stored_weights.h"

namespace planish::ops {

const OpDef* find_primitive(std::string_view name) {
  static const auto kByName = [] {
    const graph::Primitives exported{&kParameter, &kConstant, &kSizes, &kIota, &kAdd,     &kSub,     &kMul,
                                     &kDiv,       &kNeg,      &kAbs,   &kCast, &kBitCast, &kReshape, &kTranspose,
                                     &kConcat,    &kMatmul,   &kConv,  &kPool, &kGather,  &kRecode,  &kJoinBlocks};
    std::map<std::string_view, const OpDef*> all;
    for (const graph::Primitives& list :
         {exported, bits_primitives(), bounded_primitives(), elementwise_primitives(), indexing_primitives(),
          math_primitives(), ordered_primitives(), pad_primitives(), reduce_primitives(), view_primitives()}) {
      for (const OpDef* op : list) all.emplace(op->name, op);
    }
    return all;
  }();
  const auto found = kByName.find(name);
  return found == kByName.end() ? nullptr : found->second;
}

}  // namespace planish::ops
