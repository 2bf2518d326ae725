#include "api/te/loops.h"

namespace planish::te {
namespace {

using detail::StagePlan;

bool is_bounded(const Dim& value) { return value.bounds().high <= INT32_MAX; }

LoopExtents extents_of(const StagePlan& stage, const TensorBox& region) {
  LoopExtents extents = stage.tensor->loop_extents();
  for (std::size_t i = 0; i < region.extents.size(); ++i) extents[symbol_of(stage.tensor->axes[i])] = region.extents[i];
  for (const auto& [kind, whole, outer, inner, number] : stage.relations) {
    if (kind == Relation::Kind::fusion) {
      extents[symbol_of(whole)] = extents.at(symbol_of(outer)) * extents.at(symbol_of(inner));
    } else {
      std::tie(extents[symbol_of(outer)], extents[symbol_of(inner)]) =
          Relation::extents(kind, number, extents.at(symbol_of(whole)));
    }
  }
  return extents;
}

void check_level(const StageLowering& lowering, const StagePlan& stage, const Loops::Level& level,
                 const LoopExtents& extents) {
  const std::string loop = fmt::format("the loop '{}' of '{}'", level.axis.name(), stage.tensor.name());
  if (level.mark == Mark::parallel && lowering.is_for_gpu)
    throw UserError("parallel: a GPU has no pool of threads for {}; choose from [bind, vectorize, unroll]", loop);
  if (level.mark == Mark::bound && !lowering.is_for_gpu)
    throw UserError("bind: a CPU has no thread axes for {}; choose from [parallel, vectorize, unroll]", loop);
  if (level.mark == Mark::unrolled && !is_bounded(level.extent)) {
    throw UserError("unroll: {} runs {} times, which is not a constant; split it first, or choose from {}", loop,
                    level.extent,
                    stage.choices([&](const Axis& axis) { return is_bounded(extents.at(symbol_of(axis))); }));
  }
  if (level.mark == Mark::parallel && !lowering.parallel_loop.empty()) {
    throw UserError("parallel: {} would run inside the parallel loop '{}'; choose one of the two, or compute_root",
                    loop, lowering.parallel_loop);
  }
}

/// The symbol that stands for an index which depends on data.
const std::string kUnknownIndex = "unknown.";

/// Adds the indices at which `reader`, and the stages that are inlined into it, read `wanted`.
void collect_reads(const Schedule& schedule, const Operation& reader, const Bindings& axes, const Tensor& wanted,
                   std::vector<Shape>& reads) {
  const Dim unknown = Dim::symbol(kUnknownIndex, {Interval::kLowest, Interval::kHighest});
  for_each_part(*reader.term, [&](const Expression& part, bool /*is_conditional*/) {
    if (!part.tensor) return;
    const Tensor& tensor = *part.tensor;
    Shape index;
    for (const Expr& operand : part.operands)
      index.push_back(operand->kind == Kind::index ? bound(operand->index, axes) : unknown);
    if (tensor == wanted) {
      reads.push_back(index);
    } else if (schedule[tensor]->is_inlined) {
      Bindings inner;
      // Each unknown index gets a symbol of its own, so that two of them cannot cancel.
      for (std::size_t axis = 0; axis < index.size(); ++axis) {
        const std::string& symbol = symbol_of(tensor->axes[axis]);
        inner.emplace(symbol, index[axis].depends_on(kUnknownIndex) ? unknown * Dim::symbol(symbol) : index[axis]);
      }
      collect_reads(schedule, *tensor, inner, wanted, reads);
    }
  });
}

}  // namespace

Loops::Loops(const StageLowering& lowering, const StagePlan& stage, const TensorBox& region)
    : operation(*stage.tensor) {
  const LoopExtents extents = extents_of(stage, region);
  for (const Axis& axis : stage.loops) {
    levels.push_back({axis, extents.at(symbol_of(axis)), stage.mark_of(axis)});
    Level& level = levels.back();
    if (level.mark == Mark::bound) level.binding = stage.bindings.at(level.symbol());
    check_level(lowering, stage, level, extents);
    const Dim position = axes[level.symbol()] = counter(level.symbol(), level.extent);
    // A stage inside another may have a bounded extent such as min(8, n). The loop then runs to the bound, with a
    // guard.
    if ((level.mark == Mark::unrolled || level.mark == Mark::vectorized) && !level.extent.is_constant() &&
        is_bounded(level.extent)) {
      level.guards.push_back({position, level.extent});
      level.extent = level.extent.bounds().high;
    }
    for (const Stage& other : lowering.schedule.stages()) {
      const auto& place = other->computed_at;
      if (place && place->first == stage.tensor && &place->second.loop() == &axis.loop())
        level.attachments.push_back(other);
    }
  }
  // The vectorized loop moves innermost, since its lanes go through the loops inside it together.
  if (const auto vector = std::ranges::find(levels, Mark::vectorized, &Level::mark); vector != levels.end())
    std::rotate(vector, vector + 1, levels.end());

  for (std::size_t i = stage.relations.size(); i-- > 0;) {
    const Relation& relation = stage.relations[i];
    const std::string& whole = symbol_of(relation.whole);
    const std::string& outer = symbol_of(relation.outer);
    const std::string& inner = symbol_of(relation.inner);
    const Dim& span = extents.at(inner);
    if (relation.kind == Relation::Kind::fusion) {
      const Dim divisor = span == 0 ? 1 : span;
      axes[outer] = axes.at(whole) / divisor;
      axes[inner] = axes.at(whole) % divisor;
      continue;
    }
    const Dim value = axes[whole] = axes.at(outer) * span + axes.at(inner);
    if (extents.at(outer) * span == extents.at(whole)) continue;
    // A guard goes to the innermost loop that it uses. One that uses no loop can go anywhere.
    const auto last = std::ranges::find_if(levels.rbegin(), levels.rend(),
                                           [&](const Level& level) { return value.depends_on(level.symbol()); });
    (last == levels.rend() ? *std::ranges::find(levels, relation.whole.loop().is_reduction, &Level::reduces) : *last)
        .guards.push_back({value, extents.at(whole)});
  }
  for (std::size_t i = 0; i < region.start.size(); ++i) axes.at(symbol_of(operation.axes[i])) += region.start[i];
}

TensorBox Loops::region_read(const StageLowering& lowering, const Tensor& tensor, std::size_t level,
                             Bindings outer) const {
  std::vector<Shape> reads;
  collect_reads(lowering.schedule, operation, axes, tensor, reads);
  LoopExtents inner;
  for (const Level& each : std::span(levels).subspan(level + 1)) inner.emplace(each.symbol(), each.extent);
  for (const Level& each : std::span(levels).first(lowering.schedule[tensor]->is_shared ? level + 1 : 0)) {
    if (each.mark != Mark::bound || each.binding < kFirstThreadAxis) continue;
    inner.emplace(each.symbol(), each.extent);
    outer.erase(each.symbol());
  }

  TensorBox region{{}, Shape(tensor->shape.size()), tensor->shape};
  for (std::size_t axis = 0; axis < region.extents.size(); ++axis) {
    std::optional<IndexRange> all;
    for (const Shape& read : reads) {
      const std::optional<IndexRange> range =
          read[axis].depends_on(kUnknownIndex) ? std::nullopt : range_of(bound(read[axis], outer), inner);
      all = all && range ? IndexRange{min(all->low, range->low), max(all->high, range->high)} : range;
      if (!all) break;
    }
    if (!all) continue;
    // Every iteration gets the same extent. At the tensor's edge the box moves inwards, so all of it can be computed.
    const Dim needed = all->high - all->low + 1;
    const Dim& whole = tensor->shape[axis];
    if (!is_size(needed) && !is_bounded(needed)) continue;
    region.extents[axis] = min(max(is_size(needed) ? needed : needed.bounds().high, 0), whole);
    if (region.extents[axis] != whole)
      region.start[axis] = lowering.builder.let_index(max(min(all->low, whole - region.extents[axis]), 0), "start");
  }
  return region;
}

}  // namespace planish::te
