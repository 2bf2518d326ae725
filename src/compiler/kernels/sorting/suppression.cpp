// Non-maximum suppression on a CPU. A thread takes one class of one image. It goes through the boxes from the best
// score down, and compares each with those that it has picked, a vector at a time.
#include <cmath>

#include "compiler/kernels/sorting/boxes.h"
#include "compiler/kernels/sorting/generators.h"
#include "compiler/kernels/sorting/selector.h"
#include "ir/graph/ranking.h"

namespace planish::kernels {
namespace {

using loop::PrimExpr;

class SuppressionWriter : KernelWriter {
 public:
  explicit SuppressionWriter(Kernel& kernel)
      : KernelWriter(kernel),
        operands_(ops::Suppression::of(*kernel.anchor())),
        length_(builder_.let_index(operands_.scores.dim(2), "length")),
        most_(builder_.let_index(kernel.result().dim(2), "most")),
        boxes_(dense(operands_.boxes)),
        scores_(dense(operands_.scores)) {}

  void write() const {
    const Shape& shape = kernel_.result().shape();
    for_each_task(kernel_, shape[0] * shape[1], [&](const Dim& row, const TaskScratch& scratch) {
      const KeySelector selector(kernel_, scratch, ElementType::i32, operands_.scores.dim(2));
      const Picks picks{builder_.let(loop::address(kernel_.output().pointer, row * most_)),
                        scratch(ElementType::f32, kBoxParts * round_up(shape[2], kKeyLanes)),
                        builder_.mutable_variable(Dim(0), "picked")};
      pick_boxes(selector, row, picks);
      builder_.for_range("rest", as_index(builder_, picks.count), most_,
                         [&](const Dim& i) { builder_.store(picks.numbers, i, Dim(-1)); });
    });
  }

 private:
  static constexpr int kBoxParts = BoxExpr::kArea + 1;

  /// The boxes that one class has kept so far.
  struct Picks {
    PrimExpr numbers;
    PrimExpr parts;  ///< [vectors, kBoxParts, kKeyLanes]
    PrimExpr count;
  };

  PrimExpr dense(graph::Value value) const {
    const View view = kernel_.operand(value, Kernel::Need::dense);
    return builder_.let(loop::address(view.pointer, view.offset));
  }

  /// Negating the scores puts the best first and NaN last.
  PrimExpr keys_of(const PrimExpr& scores) const { return sort_keys(builder_, -scores, false); }

  /// The greatest key of a box that takes part.
  PrimExpr ceiling() const {
    const PrimExpr one = loop::integer_literal({ElementType::i32}, 1);
    if (!operands_.score_threshold) return last_key(one.type()) - one;
    const PrimExpr threshold = Evaluator(kernel_).read(operands_.score_threshold, {});
    // No score is greater than NaN, or than infinity.
    const PrimExpr number = loop::select(loop::equal(threshold, threshold), threshold, loop::real(INFINITY));
    return builder_.let(keys_of(number) - one, "ceiling");
  }

  /// The best few boxes often give all the picks, so each round sorts only some, and several times more than the last.
  void pick_boxes(const KeySelector& selector, const Dim& row, const Picks& picks) const {
    constexpr std::int64_t kGrowth = 8;
    constexpr std::int64_t kMostRounds = 14;
    const PrimExpr scores = builder_.let(loop::address(scores_, row * length_));
    const PrimExpr boxes = builder_.let(loop::address(boxes_, row / operands_.scores.dim(1) * length_ * 4));
    const auto read = [&](const Dim& first, const PrimExpr& mask) {
      return keys_of(loop::load(scores, loop::ramp(first, 1, kKeyLanes), mask));
    };
    const PrimExpr seen = builder_.mutable_variable(Dim(0), "seen");
    const PrimExpr has_more = builder_.mutable_variable(loop::less(Dim(0), length_), "more");
    builder_.for_each("round", kMostRounds, [&](const Dim&) {
      builder_.branch(has_more & loop::less(picks.count, most_), [&] {
        const Dim begin = as_index(builder_, seen);
        const Dim ample = builder_.let_index(max(kGrowth * max(begin, most_ / 2), kKeyLanes));
        // Selecting much of a row costs more than sorting all of it.
        const Dim wanted = builder_.let_index(select(Condition::less(4 * ample, length_), ample, length_), "wanted");
        const Dim taken = builder_.let_index(selector.take_least(read, wanted, ceiling()), "taken");
        const KeyedItems sorted = selector.sorter().sort(taken);
        builder_.for_range("rank", begin, min(taken, wanted), [&](const Dim& rank) {
          builder_.branch(loop::less(picks.count, most_),
                          [&] { try_box(boxes, as_index(builder_, loop::load(sorted.positions, rank)), picks); });
        });
        builder_.assign(seen, wanted);
        builder_.assign(has_more, loop::holds(Condition::at_most(wanted, taken) && Condition::less(wanted, length_)));
      });
    });
  }

  void try_box(const PrimExpr& boxes, const Dim& number, const Picks& picks) const {
    const BoxExpr box = BoxExpr::read(builder_, boxes, 4 * number, operands_.from_centres);
    const PrimExpr threshold = Evaluator(kernel_).read(operands_.iou_threshold, {});
    const Dim count = as_index(builder_, picks.count);
    const auto place = [](const Dim& vector, int part) { return (vector * kBoxParts + part) * kKeyLanes; };
    const PrimExpr stays = builder_.mutable_variable(loop::boolean(true), "stays");
    builder_.for_each("vector", ceil_div(count, kKeyLanes), [&](const Dim& vector) {
      builder_.branch(stays, [&] {
        BoxExpr others;
        for (int part = 0; part < kBoxParts; ++part)
          others.parts[part] = builder_.let(loop::load(picks.parts, loop::ramp(place(vector, part), 1, kKeyLanes)));
        builder_.assign(stays, loop::logical_not(any_lane(box.overlaps(builder_, others, threshold))));
      });
    });
    builder_.branch(stays, [&] {
      // The lanes after the box repeat it, so that no lane of a vector needs a mask.
      const PrimExpr is_free = builder_.let(loop::logical_not(Lanes{kKeyLanes, count % kKeyLanes}.mask()));
      for (int part = 0; part < kBoxParts; ++part) {
        const PrimExpr lanes = loop::ramp(place(count / kKeyLanes, part), 1, kKeyLanes);
        builder_.store(picks.parts, lanes, loop::select(is_free, box.parts[part], loop::load(picks.parts, lanes)));
      }
      builder_.store(picks.numbers, count, number);
      builder_.assign(picks.count, count + 1);
    });
  }

  ops::Suppression operands_;
  Dim length_;
  Dim most_;
  PrimExpr boxes_;
  PrimExpr scores_;
};

}  // namespace

std::string generate_suppression(Kernel& kernel) {
  SuppressionWriter(kernel).write();
  return "greedy";
}

}  // namespace planish::kernels
