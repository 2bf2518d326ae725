// The positions of the k greatest or least elements of each line, in their order.
#include "ir/graph/ranking.h"

#include "compiler/kernels/generators.h"
#include "compiler/kernels/sorting/generators.h"
#include "compiler/kernels/sorting/selector.h"

namespace planish::kernels {
namespace {

using loop::PrimExpr;

class RankingWriter : KernelWriter {
 public:
  explicit RankingWriter(Kernel& kernel)
      : KernelWriter(kernel),
        ranking_(ops::Ranking::of(*kernel.anchor())),
        dtype_(kernel.anchor()->inputs[0].dtype()),
        key_type_(key_type_of(dtype_)),
        length_(builder_.let_index(ranking_.length, "length")),
        inner_(builder_.let_index(ranking_.inner, "inner")),
        count_(builder_.let_index(ranking_.count, "count")) {
    const View view = kernel.operand(kernel.anchor()->inputs[0], Kernel::Need::dense);
    x_ = builder_.let(loop::address(view.pointer, view.offset));
  }

  std::string write() const {
    constexpr std::int64_t kMostInRegisters = 8;
    constexpr std::int64_t kFewestLines = 4;
    if (count_.is_constant() && count_.constant() <= kMostInRegisters &&
        kernel_.typical(ranking_.inner) >= kFewestLines) {
      rank_side_by_side();
      return "insertion";
    }
    builder_.branch(loop::less(Dim(0), count_), [&] { rank_each_line(); });
    return "selection and sort";
  }

 private:
  PrimExpr read_keys(const PrimExpr& elements, const Dim& first, int lanes, const PrimExpr& mask) const {
    return sort_keys(builder_, loop::load(elements, loop::ramp(first, 1, lanes), mask), ranking_.is_descending);
  }

  /// Each lane has a line of its own, and keeps the best so far in registers.
  void rank_side_by_side() const {
    const ElementType position_type = provably_at_most(length_, INT32_MAX) ? key_type_ : ElementType::i64;
    const int width = size_of(key_type_) == 8 ? lanes_ / 2 : lanes_;
    const Dim vectors = builder_.let_index(ceil_div(inner_, width), "vectors");
    const std::int64_t per_task = ceil_div(kTaskCycles, 2 * kernel_.typical(ranking_.length * count_));
    for_each_in_tasks(builder_, ranking_.outer * vectors, per_task, [&](const Dim& number, const Dim& /*worker*/) {
      const Dim outer = builder_.let_index(number / vectors);
      const Dim first = builder_.let_index((number - outer * vectors) * width);
      const Dim active = builder_.let_index(min(inner_ - first, width));
      const PrimExpr mask = inner_ % width == 0 ? PrimExpr() : builder_.let(Lanes{width, active}.mask());
      std::vector<KeyedItems> best(count_.constant());
      for (KeyedItems& place : best) {
        place = {builder_.mutable_variable(last_key({key_type_, width})),
                 builder_.mutable_variable(loop::integer_literal({position_type, width}, 0))};
      }
      builder_.for_each("position", length_, [&](const Dim& position) {
        const Dim start = builder_.let_index((outer * length_ + position) * inner_ + first);
        // The hardware does not prefetch at strides this long. Later vectors of lines read the next cache lines.
        builder_.prefetch(loop::address(x_, start + 2 * kCacheLineBytes / size_of(dtype_)));
        insert(best, read_keys(x_, start, width, mask), position);
      });
      for (std::int64_t rank = 0; rank < std::ssize(best); ++rank) {
        builder_.store(kernel_.output().pointer, loop::ramp((outer * count_ + rank) * inner_ + first, 1, width),
                       loop::cast(best[rank].positions, ElementType::i64), mask);
      }
    });
  }

  /// Inserts each lane's key into `best`, a sorted list of variables whose first `position` entries are in use.
  void insert(const std::vector<KeyedItems>& best, const PrimExpr& keys, const Dim& position) const {
    const PrimExpr own = loop::cast(position, best[0].positions.type().element);
    std::vector<PrimExpr> precedes(best.size());
    for (std::int64_t rank = 0; rank < std::ssize(best); ++rank)
      precedes[rank] = builder_.let(loop::less(keys, best[rank].keys) | loop::less(position, Dim(rank + 1)));
    for (std::size_t rank = best.size(); rank-- > 0;) {
      for (const auto& [part, given] : {std::pair(&KeyedItems::keys, keys), std::pair(&KeyedItems::positions, own)}) {
        const PrimExpr kept = loop::select(precedes[rank], given, best[rank].*part);
        builder_.assign(best[rank].*part,
                        rank == 0 ? kept : loop::select(precedes[rank - 1], best[rank - 1].*part, kept));
      }
    }
  }

  void rank_each_line() const {
    const Dim lines = ranking_.outer * ranking_.inner;
    const Dim per_task = max(2 * kTaskCycles / max(ranking_.length, 1), 1);
    for_each_task(kernel_, ceil_div(lines, per_task), [&](const Dim& task, const TaskScratch& scratch) {
      const KeySelector selector(kernel_, scratch, key_type_, ranking_.length);
      const PrimExpr copy = inner_ == 1 ? PrimExpr() : scratch(dtype_, ranking_.length);
      builder_.for_range("line", task * per_task, min((task + 1) * per_task, lines), [&](const Dim& line) {
        const Dim outer = builder_.let_index(line / inner_);
        const Dim inner = builder_.let_index(line - outer * inner_);
        const PrimExpr elements = builder_.let(loop::address(x_, outer * length_ * inner_ + inner));
        const PrimExpr result = builder_.let(loop::address(kernel_.output().pointer, outer * count_ * inner_ + inner));
        if (copy) {
          builder_.for_each("position", length_,
                            [&](const Dim& i) { builder_.store(copy, i, loop::load(elements, i * inner_)); });
        }
        const KeySelector::ReadKeys read = [&](const Dim& first, const PrimExpr& mask) {
          return read_keys(copy ? copy : elements, first, kKeyLanes, mask);
        };
        // A longer line is found faster by the selector, which does less for each vector.
        constexpr std::int64_t kLongestSearched = 4096;
        const bool sorts_all = ranking_.count == ranking_.length;
        const Condition wants_one = Condition::at_most(count_, 1) && Condition::at_most(length_, kLongestSearched);
        builder_.branch(
            sorts_all ? loop::boolean(false) : loop::holds(wants_one),
            [&] { builder_.store(result, Dim(0), first_of_least(read)); },
            [&] { select_and_sort(selector, read, result); });
      });
    });
  }

  PrimExpr first_of_least(const KeySelector::ReadKeys& read) const {
    const PrimExpr least = builder_.mutable_variable(last_key({key_type_, kKeyLanes}), "least");
    const PrimExpr places = builder_.mutable_variable(loop::integer_literal(least.type(), 0), "places");
    for_each_vector(builder_, length_, kKeyLanes, [&](const Dim& first, const Lanes& lanes) {
      const PrimExpr mask = lanes.mask();
      const PrimExpr keys = read(first, mask);
      const PrimExpr improves = builder_.let(mask ? loop::less(keys, least) & mask : loop::less(keys, least));
      builder_.assign(places, loop::select(improves, loop::ramp(loop::cast(first, key_type_), 1, kKeyLanes), places));
      builder_.assign(least, loop::select(improves, keys, least));
    });
    const PrimExpr ones = loop::integer_literal({key_type_}, -1);
    const auto least_lane = [&](const PrimExpr& vector) { return loop::horizontal_max(vector ^ ones) ^ ones; };
    const PrimExpr wins = loop::equal(least, builder_.let(least_lane(least)));
    return loop::cast(least_lane(loop::select(wins, places, last_key(places.type()))), ElementType::i64);
  }

  void select_and_sort(const KeySelector& selector, const KeySelector::ReadKeys& read, const PrimExpr& result) const {
    // The selector sorts twice as many groups as items are wanted, and then a few more items than that.
    const Condition selects =
        Condition::less(4 * ranking_.count, ranking_.length) && Condition::less(2 * kKeyLanes, ranking_.length);
    const PrimExpr taken = builder_.mutable_variable(length_, "taken");
    builder_.branch(
        loop::holds(selects), [&] { builder_.assign(taken, selector.take_least(read, count_, last_key({key_type_}))); },
        [&] { selector.take_all(read); });
    const Dim items = selects.known() == false ? length_ : min(as_index(builder_, taken), length_);
    const KeyedItems sorted = selector.sorter().sort(builder_.let_index(items, "items"));
    builder_.for_each("rank", count_, [&](const Dim& rank) {
      builder_.store(result, rank * inner_, loop::load(sorted.positions, rank));
    });
  }

  ops::Ranking ranking_;
  ElementType dtype_;
  ElementType key_type_;
  Dim length_;
  Dim inner_;
  Dim count_;
  PrimExpr x_;
};

}  // namespace

std::string generate_ranking(Kernel& kernel) { return RankingWriter(kernel).write(); }

}  // namespace planish::kernels
