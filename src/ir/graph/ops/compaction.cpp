#include "ir/graph/compaction.h"

#include "base/convert.h"
#include "base/error.h"
#include "ir/graph/routine.h"

namespace planish::ops {

using namespace graph;
using loop::PrimExpr;

const OpDef kCompact{
    .name = "compact",
    .kind = OpKind::opaque,
    .infer = declared_type,
    .reference =
        [](const ReferenceCall& call) {
          const HostTensor mask = convert(call.inputs[0], ElementType::u8);
          Extents positions;
          for (std::int64_t i = 0; i < mask.size(); ++i) {
            if (mask.values<std::uint8_t>()[i] != 0) positions.push_back(i);
          }
          positions.resize(call.shape()[0]);
          return std::vector{HostTensor::of(ElementType::i64, call.shape(), positions)};
        },
};

void write_compaction(loop::Builder& builder, const PrimExpr& mask, const Dim& first, const Dim& end,
                      const PrimExpr& found, const PrimExpr& result, const Dim& count) {
  // Every position is stored, and the next overwrites a false one, since a branch on the mask could not be predicted.
  builder.for_range("position", first, end, [&](const Dim& position) {
    builder.branch(loop::less(found, count), [&] { builder.store(result, found, position); });
    builder.assign(found, found + loop::cast(loop::load(mask, position), ElementType::i64));
  });
}

Value compact(Value mask, const Dim& count) {
  PLANISH_CHECK(mask.rank() == 1 && mask.dtype() == ElementType::boolean);
  constexpr int kBlock = 16;
  RoutineBuilder builder(mask.graph(), "in order", {ElementType::i64, {count}});
  const PrimExpr flags = builder.input(mask);
  const PrimExpr found = builder.mutable_variable(Dim(0), "found");
  const Dim blocks = mask.dim(0) / kBlock;
  builder.for_each("block", blocks, [&](const Dim& block) {
    builder.branch(loop::horizontal_max(loop::load(flags, loop::ramp(block * kBlock, 1, kBlock))), [&] {
      write_compaction(builder, flags, block * kBlock, (block + 1) * kBlock, found, builder.result(), count);
    });
  });
  write_compaction(builder, flags, blocks * kBlock, mask.dim(0), found, builder.result(), count);
  return builder.add_node(&kCompact);
}

}  // namespace planish::ops
