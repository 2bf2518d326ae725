// Non-maximum suppression on a GPU. A block takes one class of one image. In each step its threads agree on the best
// box that is left, and each then strikes out those of its own boxes that overlap it.
#include <cmath>

#include "compiler/kernels/gpu/generators.h"
#include "compiler/kernels/gpu/threads.h"
#include "compiler/kernels/sorting/boxes.h"
#include "ir/graph/ranking.h"

namespace planish::kernels::gpu {

using graph::Reduction;
using loop::PrimExpr;

std::string generate_suppression(Kernel& kernel) {
  loop::Builder& builder = kernel.builder();
  const ops::Suppression operands = ops::Suppression::of(*kernel.anchor());
  const Shape& shape = operands.scores.shape();
  const Dim& length = shape[2];
  const Dim most = kernel.result().dim(2);
  const View boxes = kernel.operand(operands.boxes, Kernel::Need::dense);
  const PrimExpr remains = kernel.scratch(graph::TensorType{ElementType::boolean, shape});
  builder.launch(shape[0] * shape[1], kBlockThreads, [&](const Dim& row, const Dim& thread) {
    Team team(builder, thread, kBlockThreads);
    const Shape index = split_block(builder, row, {shape[0], shape[1]});
    const auto score_of = [&](const Dim& box) { return Evaluator(kernel).read(operands.scores, joined(index, {box})); };
    const auto box_at = [&](const Dim& box) {
      return BoxExpr::read(builder, boxes.pointer, boxes.offset + 4 * (index[0] * length + box), operands.from_centres);
    };
    const auto is_left = [&](const Dim& box) { return loop::load(remains, row * length + box); };
    team.for_each(length, [&](const Dim& box) {
      const PrimExpr score = score_of(box);
      builder.store(remains, row * length + box,
                    operands.score_threshold ? loop::less(Evaluator(kernel).read(operands.score_threshold, {}), score)
                                             : loop::equal(score, score));
    });
    team.for_each(most, [&](const Dim& step) { builder.store(kernel.output().pointer, row * most + step, Dim(-1)); });

    const PrimExpr has_more = builder.mutable_variable(loop::boolean(true), "more");
    const auto pick = [&](const Dim& step) {
      const PrimExpr best = team.reduce(Reduction::max, ElementType::f32, length, [&](const Dim& box) {
        return loop::select(is_left(box), score_of(box), loop::real(-INFINITY));
      });
      const PrimExpr from_end = team.reduce(Reduction::max, ElementType::i64, length, [&](const Dim& box) {
        return loop::select(is_left(box) & loop::equal(score_of(box), best), length - box, Dim(0));
      });
      builder.assign(has_more, loop::less(Dim(0), from_end));
      builder.branch(has_more, [&] {
        const Dim picked = as_index(builder, PrimExpr(length) - from_end);
        // The thread that cleared this entry is the one that sets it.
        builder.branch(loop::equal(step % kBlockThreads, team.member()),
                       [&] { builder.store(kernel.output().pointer, row * most + step, picked); });
        const BoxExpr chosen = box_at(picked);
        const PrimExpr threshold = Evaluator(kernel).read(operands.iou_threshold, {});
        team.for_each(length, [&](const Dim& box) {
          builder.branch(is_left(box), [&] {
            const PrimExpr goes = box_at(box).overlaps(builder, chosen, threshold) | loop::equal(box, picked);
            builder.store(remains, row * length + box, loop::logical_not(goes));
          });
        });
      });
      builder.barrier();
    };
    // PoCL gives wrong results for a barrier under a branch, even one that all threads take. The steps therefore come
    // in rounds, which are loops of no steps once no box is left.
    constexpr std::int64_t kStepsInRound = 8;
    builder.for_each("round", ceil_div(most, kStepsInRound), [&](const Dim& round) {
      const Dim first = round * kStepsInRound;
      const Dim end = as_index(builder, loop::select(has_more, min(first + kStepsInRound, most), first));
      builder.for_range("step", first, end, pick);
    });
  });
  return "a block a class";
}

}  // namespace planish::kernels::gpu
