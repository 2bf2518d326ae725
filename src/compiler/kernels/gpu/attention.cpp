// Attention on a GPU. A block takes some rows of one KV head through their keys, with an online softmax whose scores
// stay in shared memory. A team of its threads looks after each row.
//
// Rows over dense keys go sixteen at a time, and share tiled products. A row over ragged keys or a paged KV cache has a
// block to itself, since its neighbour may belong to another sequence.
#include <cmath>

#include "compiler/kernels/attention/access.h"
#include "compiler/kernels/gpu/generators.h"
#include "compiler/kernels/gpu/old_tile.h"
#include "ir/loop/convert.h"
#include "ir/loop/vector_math.h"

namespace planish::kernels::gpu {
namespace {

using namespace old;
using graph::Reduction;
using graph::Value;
using loop::PrimExpr;

constexpr int kTiledRows = 16;
/// With the slices of two tiled products, the scores of so many keys just fit the 32 KB that every GPU has.
constexpr int kTiledKeys = 128;

/// The code of one block.
class AttentionBlock : KernelWriter {
 public:
  AttentionBlock(const AttentionAccess& access, const Shape& place, const Dim& thread, PrimExpr accumulators)
      : KernelWriter(access.kernel()),
        access_(access),
        is_tiled_(access.is_dense()),
        rows_(is_tiled_ ? kTiledRows : 1),
        keys_(is_tiled_ ? kTiledKeys : kBlockThreads),
        batch_(place[0]),
        kv_head_(place[1]),
        first_row_(place[2] * rows_),
        thread_(thread),
        team_(builder_, thread, kBlockThreads / rows_),
        // A team beyond the last row must still meet the others at the barriers. It repeats a row, and stores nothing.
        is_real_(loop::less(first_row_ + team_.number(), access.rows())),
        index_(access.index_of(batch_, kv_head_, min(first_row_ + team_.number(), access.rows() - 1))),
        sequence_(access.sequence_of(batch_, index_[2])),
        stored_(access.keys_of(sequence_)),
        own_(access.range_of(batch_, index_[2], stored_.end - stored_.begin)),
        scores_(builder_.array(ElementType::f32, std::int64_t{rows_} * (keys_ + 1), loop::LocalArray::Scope::block)),
        accumulators_(std::move(accumulators)) {}

  void generate() {
    const auto [any, all] = ranges_of_block();
    const PrimExpr highest = builder_.mutable_variable(loop::real(kNoScore), "highest");
    const PrimExpr total = builder_.mutable_variable(loop::real(0), "total");
    for_each_column([&](const Dim& place, const Dim&) { builder_.store(accumulators_, place, loop::real(0)); });
    builder_.for_range("keys", any.begin / keys_, ceil_div(any.end, keys_), [&](const Dim& n) {
      const Dim first = builder_.let_index(n * keys_, "first");
      const auto within = [&](const KeyRange& range) -> KeyRange {
        return {builder_.let_index(max(min(range.begin - first, keys_), 0)),
                builder_.let_index(max(min(range.end - first, keys_), 0))};
      };
      const KeyRange own = within(own_);
      if (is_tiled_) multiply_keys(first, within(any).end);
      const PrimExpr factor = weigh(first, own, highest, total);
      const KeyRange tiled = is_tiled_ ? within(all) : KeyRange{keys_, keys_};
      for_each_column([&](const Dim& place, const Dim& column) {
        const PrimExpr sum = builder_.mutable_variable(loop::load(accumulators_, place) * factor, "sum");
        const auto add = [&](const Dim& key) {
          const PrimExpr value = read(access_.past_values, access_.values, locate(first + key), column, false);
          builder_.assign(sum, loop::multiply_add(loop::load(scores_, score_at(team_.number(), key)), value, sum));
        };
        builder_.for_range("key", own.begin, min(own.end, tiled.begin), add);
        builder_.for_range("key", tiled.end, own.end, add);
        builder_.store(accumulators_, place, sum);
      });
      builder_.barrier(true);
      if (is_tiled_) multiply_values(first, tiled);
    });
    const PrimExpr divisor = access_.divisor(index_[1], own_, highest, team_.reduce(Reduction::sum, total));
    for_each_column([&](const Dim& place, const Dim& column) {
      const PrimExpr result = builder_.let(loop::load(accumulators_, place) / divisor);
      Evaluator(kernel_).finish_anchor(joined(index_, {column}), result, {});
    });
  }

 private:
  /// The positions that any row sees, and those that all do.
  std::pair<KeyRange, KeyRange> ranges_of_block() const {
    if (!is_tiled_ || !access_.ranges_vary()) return {own_, own_};
    const Dim length = access_.most_keys();
    const auto variable = [&](const Dim& initial) { return builder_.mutable_variable(initial, "limit"); };
    const std::array limits{variable(length), variable(0), variable(0), variable(length)};
    builder_.for_range("row", first_row_, min(first_row_ + rows_, access_.rows()), [&](const Dim& row) {
      const auto [begin, end] = access_.range_of(batch_, row / access_.gqa_group(), length);
      builder_.assign(limits[0], loop::minimum(limits[0], begin));
      builder_.assign(limits[1], loop::maximum(limits[1], end));
      builder_.assign(limits[2], loop::maximum(limits[2], begin));
      builder_.assign(limits[3], loop::minimum(limits[3], end));
    });
    return {{as_index(builder_, limits[0]), as_index(builder_, limits[1])},
            {as_index(builder_, limits[2]), as_index(builder_, loop::maximum(limits[2], limits[3]))}};
  }

  Dim score_at(const Dim& row, const Dim& key) const { return row * (keys_ + 1) + key; }
  Dim accumulator_at(const Dim& row, const Dim& column) const {
    return ((batch_ * access_.kv_heads() + kv_head_) * access_.rows() + row) * access_.width() + column;
  }

  void for_each_column(const std::function<void(const Dim& place, const Dim& column)>& body) const {
    builder_.branch(is_real_, [&] {
      team_.for_each(access_.width(),
                     [&](const Dim& column) { body(accumulator_at(first_row_ + team_.number(), column), column); });
    });
  }

  /// The entry of the batch or the page that holds a position, and its place there.
  Shape locate(const Dim& position) const {
    if (!access_.block_table) return {batch_, builder_.let_index(stored_.begin + position)};
    return {access_.page_of(sequence_, position / graph::kPagePositions),
            builder_.let_index(position % graph::kPagePositions)};
  }

  /// One element of a key or a value, in f32.
  PrimExpr read(Value past, Value rest, const Shape& located, const Dim& element, bool is_key) const {
    Evaluator evaluator(kernel_);
    Shape index{located[0], kv_head_, located[1], element};
    if (is_key && access_.block_table) std::swap(index[2], index[3]);
    const auto widen = [&](const PrimExpr& stored) {
      return loop::convert(builder_, builder_.let(stored), ElementType::f32);
    };
    if (!past) return widen(evaluator.read(rest, index));
    const PrimExpr early = evaluator.read_or(past, index, loop::literal({past.dtype()}, 0));
    index[2] = index[2] - past.dim(2);
    return widen(evaluator.read_or(rest, index, early));
  }

  PrimExpr product_with(const Dim& position) const {
    const Shape located = locate(position);
    const PrimExpr sum = builder_.mutable_variable(loop::real(0), "product");
    builder_.for_each("k", access_.depth(), [&](const Dim& k) {
      const PrimExpr query = Evaluator(kernel_).read(access_.queries, joined(index_, {k}));
      builder_.assign(sum, loop::multiply_add(query, read(access_.past_keys, access_.keys, located, k, true), sum));
    });
    return sum;
  }

  /// Leaves the row's weights in shared memory. Returns the factor by which its accumulators shrink.
  PrimExpr weigh(const Dim& first, const KeyRange& own, const PrimExpr& highest, const PrimExpr& total) {
    const auto for_each_key = [&](const std::function<void(const Dim& key, const Dim& place)>& body) {
      team_.for_each(own.end - own.begin, [&](const Dim& number) {
        body(own.begin + number, score_at(team_.number(), own.begin + number));
      });
    };
    const PrimExpr peak = builder_.mutable_variable(highest, "peak");
    builder_.branch(is_real_, [&] {
      for_each_key([&](const Dim& key, const Dim& place) {
        const PrimExpr product = is_tiled_ ? loop::load(scores_, place) : product_with(first + key);
        const PrimExpr score = builder_.let(access_.modified(index_, first + key, {}, product), "score");
        builder_.store(scores_, place, score);
        // A NaN is passed over here, and spoils the total later.
        builder_.assign(peak, loop::select(loop::less(peak, score), score, peak));
      });
    });
    const PrimExpr higher = team_.reduce(Reduction::max, peak);
    const PrimExpr factor =
        builder_.let(access_.effective(builder_.let(loop::exp(builder_, highest - higher))), "factor");
    builder_.assign(highest, higher);
    builder_.assign(total, total * factor);
    builder_.branch(is_real_, [&] {
      for_each_key([&](const Dim& /*key*/, const Dim& place) {
        const PrimExpr weight = builder_.let(loop::exp(builder_, builder_.let(loop::load(scores_, place) - higher)));
        builder_.assign(total, total + weight);
        builder_.store(scores_, place, access_.effective(weight));
      });
    });
    builder_.barrier();
    return factor;
  }

  void multiply_rows(const TileOperand& left, const TileOperand& right, const Dim& depth, const Dim& most_columns,
                     const Drain& drain) const {
    constexpr int kAcross = kBlockThreads / kTiledRows;
    const int each = provably_at_most(most_columns, kAcross) ? 1 : provably_at_most(most_columns, 2 * kAcross) ? 2 : 4;
    const Tiling tiling{kTiledRows, kAcross * each, 32, 1, each};
    builder_.for_each("tile", ceil_div(right.count, tiling.columns), [&](const Dim& number) {
      multiply(kernel_, thread_, {tiling, ElementType::f32, depth, left, right, first_row_, number * tiling.columns},
               drain);
    });
    builder_.barrier(true);
  }

  void multiply_keys(const Dim& first, const Dim& count) const {
    const TileOperand queries{access_.rows(), is_contiguous(kernel_, access_.queries, 3),
                              [&](const Dim& row) { return access_.index_of(batch_, kv_head_, row); },
                              [&](Evaluator& evaluator, const Shape& row, const Dim& k) {
                                return evaluator.read(access_.queries, joined(row, {k}));
                              }};
    const TileOperand keys{count, is_contiguous(kernel_, access_.keys, 3),
                           [&](const Dim& key) { return locate(first + key); },
                           [&](Evaluator&, const Shape& located, const Dim& k) {
                             return read(access_.past_keys, access_.keys, located, k, true);
                           }};
    multiply_rows(queries, keys, access_.depth(), access_.most_keys(),
                  [&](const Dim& row, const Dim& key, const PrimExpr& sum) {
                    builder_.store(scores_, score_at(row - first_row_, key), sum);
                  });
  }

  void multiply_values(const Dim& first, const KeyRange& range) const {
    const TileOperand weights{
        access_.rows(), true,
        [&](const Dim& row) { return Shape{builder_.let_index(score_at(row - first_row_, range.begin))}; },
        [&](Evaluator&, const Shape& start, const Dim& k) { return loop::load(scores_, start[0] + k); }};
    const TileOperand values{
        access_.width(), is_contiguous(kernel_, access_.values, 2), [](const Dim& column) { return Shape{column}; },
        [&](Evaluator&, const Shape& column, const Dim& k) {
          return read(access_.past_values, access_.values, locate(first + range.begin + k), column[0], false);
        }};
    multiply_rows(weights, values, builder_.let_index(max(range.end - range.begin, 0)), access_.width(),
                  [&](const Dim& row, const Dim& column, const PrimExpr& sum) {
                    const Dim place = builder_.let_index(accumulator_at(row, column));
                    builder_.store(accumulators_, place, loop::load(accumulators_, place) + sum);
                  });
  }

  const AttentionAccess& access_;
  bool is_tiled_;
  int rows_;
  int keys_;  ///< The number that are scored at a time.
  Dim batch_;
  Dim kv_head_;
  Dim first_row_;
  Dim thread_;
  Team team_;
  PrimExpr is_real_;
  Shape index_;  ///< Of the team's row.
  Dim sequence_;
  KeyRange stored_;  ///< Where the sequence's keys lie.
  KeyRange own_;     ///< The positions that the team's row sees.
  PrimExpr scores_;
  PrimExpr accumulators_;  ///< In the device's memory, since a row may have any width.
};

}  // namespace

std::string generate_attention(Kernel& kernel) {
  loop::Builder& builder = kernel.builder();
  const AttentionAccess access(kernel);
  const PrimExpr accumulators = kernel.scratch(kernel.anchor()->types[0]);
  const int rows = access.is_dense() ? kTiledRows : 1;
  const Shape grid{access.queries.dim(0), access.kv_heads(), builder.let_index(ceil_div(access.rows(), rows))};
  builder.launch(product(grid), kBlockThreads, [&](const Dim& block, const Dim& thread) {
    AttentionBlock(access, split_block(builder, block, grid), thread, accumulators).generate();
  });
  return fmt::format("attention, blocks of {}", rows);
}

}  // namespace planish::kernels::gpu
