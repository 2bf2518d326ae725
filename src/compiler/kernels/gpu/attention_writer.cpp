#include <cmath>

#include "compiler/kernels/gpu/attention.h"
#include "ir/loop/convert.h"

namespace planish::kernels::gpu {

using loop::PrimExpr;

AttentionWriter::RunningSoftmax AttentionWriter::start_softmax() const {
  return {builder_.mutable_variable(loop::real(kNoScore), "highest"),
          builder_.mutable_variable(loop::real(0), "total")};
}

PrimExpr AttentionWriter::advance(const RunningSoftmax& softmax, Team& team, std::vector<PrimExpr>& scores) const {
  PrimExpr peak = softmax.highest;
  // A NaN is passed over here, and spoils the total below.
  for (const PrimExpr& score : scores) peak = builder_.let(loop::select(loop::less(peak, score), score, peak), "peak");
  const PrimExpr higher = team.reduce(graph::Reduction::max, peak);
  const auto weight_of = [&](const PrimExpr& score) { return builder_.let(loop::math("exp", {score - higher})); };
  const PrimExpr factor = builder_.let(access_.effective(weight_of(softmax.highest)), "factor");
  builder_.assign(softmax.highest, higher);
  builder_.assign(softmax.total, softmax.total * factor);
  for (PrimExpr& score : scores) {
    const PrimExpr weight = weight_of(score);
    builder_.assign(softmax.total, softmax.total + weight);
    score = builder_.let(access_.effective(weight), "weight");
  }
  return factor;
}

PrimExpr AttentionWriter::score_of(const Shape& index, const Dim& first, const Dim& key, const KeyRange& seen,
                                   const PrimExpr& product) const {
  // The modifier may read a mask, which ends with the last key.
  const Dim position = access_.block_table ? first + key : min(first + key, access_.most_keys() - 1);
  const PrimExpr score = access_.modified(index, builder_.let_index(position, "position"), {}, builder_.let(product));
  return builder_.let(loop::select(contains(seen, key), score, loop::real(-INFINITY)), "score");
}

KeyRange AttentionWriter::within(const KeyRange& range, const Dim& first, int count) const {
  const auto clamped = [&](const Dim& limit) { return builder_.let_index(max(min(limit - first, count), 0), "limit"); };
  return {range.begin == 0 ? 0 : clamped(range.begin), clamped(range.end)};
}

Shape AttentionWriter::locate(const Dim& sequence, const KeyRange& stored, const Dim& position) const {
  if (!access_.block_table) return {access_.is_dense() ? sequence : 0, builder_.let_index(stored.begin + position)};
  return {access_.page_of(sequence, position / graph::kPagePositions),
          builder_.let_index(position % graph::kPagePositions)};
}

PrimExpr AttentionWriter::read_parts(graph::Value past, graph::Value rest, Shape index, const Lanes& lanes) const {
  Evaluator evaluator(kernel_, lanes);
  index.back() += lanes.lane();
  if (!past) return loop::splat(evaluator.read(rest, index), lanes.width);
  const PrimExpr early = evaluator.read_or(past, index, loop::literal({past.dtype()}, 0));
  index[2] = index[2] - past.dim(2);
  return builder_.let(loop::splat(evaluator.read_or(rest, index, early), lanes.width));
}

PrimExpr AttentionWriter::widened(const PrimExpr& stored) const {
  return builder_.let(loop::convert(builder_, stored, ElementType::f32));
}

PrimExpr AttentionWriter::shared_floats(std::int64_t count) const {
  return builder_.array(ElementType::f32, count, loop::LocalArray::Scope::block);
}

PrimExpr AttentionWriter::contains(const KeyRange& range, const Dim& key) {
  return loop::both(loop::less(range.begin, key + 1), loop::less(key, range.end));
}

PrimExpr AttentionWriter::lane(const PrimExpr& vector, int number) {
  return loop::shuffle({vector}, 1, [&](int) { return number; });
}

PrimExpr AttentionWriter::as_vector(const std::vector<PrimExpr>& scalars) {
  return loop::shuffle(scalars, static_cast<int>(scalars.size()), [](int number) { return number; });
}

PrimExpr AttentionWriter::run_at(const Dim& first, int count) {
  return count == 1 ? PrimExpr(first) : loop::ramp(first, 1, count);
}

}  // namespace planish::kernels::gpu
