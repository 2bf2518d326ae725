#include "compiler/kernels/attention/query_block.h"

#include <cmath>

#include "compiler/kernels/attention/online_softmax.h"

namespace planish::kernels {

using loop::PrimExpr;

namespace {

/// Calls `body` for each of the softmax's vectors if `range` is a whole page, as nearly all of a long context are. A
/// loop over so few vectors would cost about as much as they do. Any other range takes `otherwise`.
void unroll_whole_page(const AttentionAccess& access, const KeyRange& range, const loop::Builder::LoopBody& body,
                       const loop::Builder::Body& otherwise) {
  const PrimExpr is_whole =
      access.block_table ? loop::equal(range.end - range.begin, Dim(graph::kPagePositions)) : loop::boolean(false);
  const auto unrolled = [&] {
    for (int vector = 0; vector < graph::kPagePositions / softmax_lanes(access.kernel()); ++vector) body(vector);
  };
  access.kernel().builder().branch(is_whole, unrolled, otherwise);
}

}  // namespace

QueryBlock::QueryBlock(const AttentionAccess& access, const KeySource& source, const View& queries, QueryRows rows,
                       PrimExpr accumulators, const Dim& worker)
    : KernelWriter(access.kernel()),
      access_(access),
      source_(source),
      queries_(queries),
      rows_(std::move(rows)),
      accumulators_(std::move(accumulators)) {
  // An odd number of cache lines, so that the rows of a microkernel fall into different sets.
  constexpr std::int64_t kLine = kCacheLineBytes / 4;
  scores_pitch_ = round_up(source.block_length(), 2 * kLine) + kLine;
  if (access.key_scales) {
    words_.emplace(access, source.panel_widths(rows_.height), rows_.count, rows_.height, rows_.most, worker);
    builder_.for_each("row", tiles() * rows_.height, [&](const Dim& row) {
      words_->round_query(row, builder_.let(queries_.address(joined(index_of(row), {0})), "query"),
                          queries_.strides[3]);
    });
  } else {
    scores_ = kernel_.scratch(rows_.most * scores_pitch_, worker);
  }

  const Dim first_query = builder_.let_index(rows_.first / access.gqa_group(), "query");
  sequence_ = access.sequence_of(rows_.batch, first_query);
  const KeyRange keys = access.keys_of(sequence_);
  const Dim length = builder_.let_index(keys.end - keys.begin, "length");
  seen_ = access.range_of(rows_.batch, first_query, length);
  if (rows_.is_one_query || !access.ranges_vary()) return;

  ranges_ = kernel_.scratch(2 * rows_.most, worker, ElementType::i64);
  const PrimExpr lowest = builder_.mutable_variable(seen_.begin, "begin");
  const PrimExpr highest = builder_.mutable_variable(seen_.end, "end");
  builder_.for_each("row", tiles() * rows_.height, [&](const Dim& row) {
    const auto [begin, end] = access.range_of(rows_.batch, index_of(row)[2], length);
    builder_.store(ranges_, 2 * row, begin);
    builder_.store(ranges_, 2 * row + 1, end);
    builder_.assign(lowest, loop::minimum(lowest, begin));
    builder_.assign(highest, loop::maximum(highest, end));
  });
  seen_ = {access.begin ? as_index(builder_, lowest) : 0, as_index(builder_, highest)};
}

/// The rows that fill up the last microkernel repeat the last real one.
Shape QueryBlock::index_of(const Dim& row) const {
  return access_.index_of(rows_.batch, rows_.kv_head, rows_.first + min(row, rows_.count - 1));
}

KeyRange QueryBlock::range_of(const Dim& row) const {
  if (!ranges_) return seen_;
  return {access_.begin ? as_index(builder_, loop::load(ranges_, 2 * row)) : 0,
          as_index(builder_, loop::load(ranges_, 2 * row + 1))};
}

/// The part of `range` that lies in `block`, counted from the block's start.
KeyRange QueryBlock::within(const KeyBlock& block, const KeyRange& range) const {
  const auto clipped = [&](const Dim& position) {
    return builder_.let_index(max(min(position - block.first, block.count), 0), "key");
  };
  const bool sees_the_end = access_.is_dense() && !access_.end;
  return {access_.begin ? clipped(range.begin) : 0, sees_the_end ? block.count : clipped(range.end)};
}

std::vector<PrimExpr> QueryBlock::queries_of(const Dim& tile) const {
  std::vector<PrimExpr> starts(rows_.height);
  for (int row = 0; row < rows_.height; ++row)
    starts[row] = builder_.let(queries_.address(joined(index_of(tile * rows_.height + row), {0})), "query");
  return starts;
}

/// One microkernel's part in prefetching the next block. Together they take `steps` times `length` elements.
Lookahead QueryBlock::share_of(const PrimExpr& next, const Dim& length, std::int64_t panel_width, const Dim& panel,
                               const Dim& tile, const Dim& steps) const {
  if (!rows_.is_one_query || !next || !length.is_constant() || !tiles().is_constant()) return {};
  const Lookahead all{next, ceil_div(length, tiles() * ceil_div(length, panel_width))};
  return all.advanced((panel * tiles() + tile) * steps);
}

void QueryBlock::multiply_key_panels(const KeyBlock& block) const {
  const std::int64_t width = source_.panel_widths(rows_.height).keys;
  const KeyRange range = within(block, seen_);
  const Dim& depth = access_.depth();
  const bool has_whole_panels = access_.block_table || block.is_packed;
  builder_.for_each("tile", tiles(), [&](const Dim& number) {
    const std::vector<PrimExpr> queries = queries_of(number);
    const PrimExpr scores = builder_.let(scores_of(number * rows_.height), "scores");
    builder_.for_range("panel", range.begin / width, ceil_div(range.end, width), [&](const Dim& panel) {
      const Panel keys{builder_.let(block.keys.address({panel * width, 0}), "panel"), block.keys.strides[1],
                       has_whole_panels ? width : min(block.count - panel * width, width), block.is_packed};
      Tile tile(kernel_, rows_.height, keys.columns);
      tile.keeps_order = static_cast<bool>(access_.block_table);
      tile.accumulate(queries, {{depth}, {queries_.strides[3]}}, keys,
                      share_of(block.next_keys, source_.block_length(), width, panel, number, depth));
      tile.store_to(loop::address(scores, panel * width), scores_pitch_);
    });
  });
}

/// For keys whose depth lies along the lanes, each product ends in a sum across them.
void QueryBlock::multiply_key_rows(const KeyBlock& block) const {
  const KeyRange range = within(block, seen_);
  // The rows of one head may lie far apart, where no CPU prefetches them by itself.
  const auto prefetch_next = [&](const View& rows, const Dim& position, graph::Value all) {
    const std::int64_t length = all.dim(3).is_constant() ? all.dim(3).constant() : 0;
    for (std::int64_t k = 0; k < length; k += kCacheLineBytes / size_of(all.dtype()))
      builder_.prefetch(rows.address({position + source_.block_length(), k}));
  };
  builder_.for_each("tile", tiles(), [&](const Dim& number) {
    const std::vector<PrimExpr> queries = queries_of(number);
    const PrimExpr scores = builder_.let(scores_of(number * rows_.height), "scores");
    builder_.for_range("key", range.begin, range.end, [&](const Dim& position) {
      prefetch_next(block.keys, position, access_.keys);
      if (!block.next_values) prefetch_next(block.values, position, access_.values);
      std::vector<PrimExpr> sums(queries.size());
      for (PrimExpr& sum : sums) sum = builder_.mutable_variable(loop::literal({ElementType::f32, lanes_}, 0), "sum");
      const auto step = [&](const Dim& first, const Lanes& lanes) {
        const PrimExpr key = load_widened(kernel_, block.keys, position, first, lanes);
        for (std::size_t row = 0; row < sums.size(); ++row) {
          const PrimExpr query =
              Evaluator(kernel_, lanes).load(queries[row], (first + lanes.lane()) * queries_.strides[3]);
          builder_.assign(sums[row], loop::multiply_add(query, key, sums[row]));
        }
      };
      const Dim& depth = access_.depth();
      if (depth.is_constant()) {
        for (std::int64_t k = 0; k < depth.constant(); k += lanes_) step(k, {lanes_, depth - k});
      } else {
        for_each_vector(builder_, depth, lanes_, step);
      }
      for (int row = 0; row < rows_.height; ++row)
        builder_.store(scores, row * scores_pitch_ + position, loop::horizontal_add(sums[row]));
    });
  });
}

/// Turns a row's products into scores, and fills up their first and last vector with minus infinity.
void QueryBlock::find_highest_score(const KeyBlock& block, const Dim& row, const PrimExpr& is_first_block) const {
  const int width = softmax_lanes(kernel_);
  const KeyRange range = within(block, range_of(row));
  const Shape index = index_of(row);
  const PrimExpr scores = builder_.let(scores_of(row), "scores");
  const RowAccumulators accumulators(access_, accumulators_, row);
  const PrimExpr before = accumulators.highest();
  const PrimExpr highest = builder_.mutable_variable(loop::splat(before, width), "highest");
  const auto score_vector = [&](const Dim& first, const Lanes& lanes) {
    const PrimExpr place = loop::ramp(first, 1, width);
    PrimExpr score = access_.modified(index, block.first + first, lanes, loop::load(scores, place));
    const PrimExpr hidden = loop::real(-INFINITY);
    if (const PrimExpr is_inside = lanes.mask()) score = loop::select(is_inside, score, hidden);
    if (access_.begin) {
      const PrimExpr lane = loop::ramp(loop::integer_literal({ElementType::i32}, 0), 1, width);
      score = loop::select(loop::less(lane, loop::cast(range.begin - first, ElementType::i32)), hidden, score);
    }
    score = builder_.let(score, "score");
    builder_.store(scores, place, score);
    // A NaN is passed over here, and spoils the total later.
    builder_.assign(highest, loop::select(loop::less(highest, score), score, highest));
  };
  const auto score_whole_vector = [&](const Dim& vector) { score_vector(vector * width, {width, width}); };
  unroll_whole_page(access_, range, score_whole_vector, [&] {
    const Dim whole = builder_.let_index(range.end / width, "whole");
    builder_.for_range("vector", range.begin / width, whole, score_whole_vector);
    builder_.branch(loop::less(Dim(0), range.end % width),
                    [&] { score_vector(whole * width, {width, range.end % width}); });
  });
  builder_.branch(
      is_first_block, [&] { accumulators.set_highest(loop::horizontal_max(highest)); },
      [&] {
        builder_.branch(loop::horizontal_max(loop::less(before, highest)),
                        [&] { accumulators.raise(builder_.let(loop::horizontal_max(highest))); });
      });
}

void QueryBlock::exponentiate(const KeyBlock& block, const Dim& row) const {
  const int width = softmax_lanes(kernel_);
  const KeyRange range = within(block, range_of(row));
  const PrimExpr scores = builder_.let(scores_of(row), "scores");
  const auto replace_each = [&](const std::function<PrimExpr(const PrimExpr&)>& function) {
    const auto replace = [&](const Dim& vector) {
      const PrimExpr place = loop::ramp(vector * width, 1, width);
      builder_.store(scores, place, function(loop::load(scores, place)));
    };
    unroll_whole_page(access_, range, replace,
                      [&] { builder_.for_range("vector", range.begin / width, ceil_div(range.end, width), replace); });
  };
  const RowAccumulators accumulators(access_, accumulators_, row);
  const PrimExpr highest = builder_.let(loop::splat(accumulators.highest(), width));
  accumulators.add_to_total([&](const PrimExpr& total) {
    replace_each([&](const PrimExpr& score) {
      const PrimExpr weight = softmax_weight(kernel_, score - highest);
      builder_.assign(total, total + weight);
      return access_.effective(weight);
    });
  });
  if (!divides_weights_first(access_)) return;
  const PrimExpr divisor = accumulators.divisor(index_of(row)[1], range);
  replace_each([&](const PrimExpr& weight) { return weight / divisor; });
}

/// The accumulators take their keys strictly in order, so a row's bits do not depend on its neighbours' ranges.
void QueryBlock::add_panel(const Panel& panel, const Dim& column, const Dim& first_row, int height,
                           const KeyRange& range, const Lookahead& ahead) const {
  builder_.branch(loop::less(range.begin, range.end), [&] {
    const Dim pitch = RowAccumulators::pitch(access_);
    const PrimExpr sums = builder_.let(loop::address(accumulators_, first_row * pitch + column), "accumulators");
    Tile tile(kernel_, height, panel.columns);
    tile.keeps_order = static_cast<bool>(access_.block_table);
    tile.add_from(sums, pitch);
    const auto accumulate = [&](const Dim& first, const Dim& count, const Lookahead& lookahead) {
      const PrimExpr start = builder_.let(loop::address(scores_of(first_row), first), "weights");
      std::vector<PrimExpr> weights(height);
      for (int row = 0; row < height; ++row) weights[row] = loop::address(start, row * scores_pitch_);
      Panel values = panel.advanced(first);
      values.pointer = builder_.let(values.pointer, "panel");
      tile.accumulate(weights, {{count}, {1}}, values, lookahead);
    };
    // The microkernel unrolls a loop whose length it knows a factor of.
    constexpr std::int64_t kUnrolled = 8;
    const Dim count = builder_.let_index(range.end - range.begin, "count");
    const auto any_count = [&] {
      const Dim most = height == rows_.height ? builder_.let_index(count / kUnrolled) * kUnrolled : 0;
      if (most != 0) accumulate(range.begin, most, ahead);
      if (most != count) accumulate(range.begin + most, builder_.let_index(count - most), {});
    };
    const bool decodes_pages = rows_.is_one_query && access_.block_table;
    builder_.branch(
        decodes_pages ? loop::equal(count, Dim(graph::kPagePositions)) : loop::boolean(false),
        [&] { accumulate(0, graph::kPagePositions, ahead); }, any_count);
    tile.store_to(sums, pitch);
  });
}

/// A microkernel takes the keys that all its rows see, and each row takes the others alone. A weight of zero would not
/// do for those, since a value that a row does not see may be NaN.
void QueryBlock::add_values(const KeyBlock& block) const {
  const std::int64_t panel_width = source_.panel_widths(rows_.height).values;
  const Dim& width = access_.width();
  const auto for_each_panel = [&](const std::function<void(const Panel&, const Dim& number)>& body) {
    const auto take = [&](const Dim& number, const Dim& columns) {
      body({block.values.address({0, number * panel_width}), block.values.strides[0], columns, block.is_packed},
           number);
    };
    const Dim panels = width.is_constant() ? width / panel_width : ceil_div(width, panel_width);
    builder_.for_each("panel", panels, [&](const Dim& number) {
      take(number, width.is_constant() ? panel_width : min(width - number * panel_width, panel_width));
    });
    if (width.is_constant() && width % panel_width != 0) take(panels, width % panel_width);
  };
  builder_.for_each("tile", tiles(), [&](const Dim& tile) {
    const Dim first_row = tile * rows_.height;
    KeyRange common = range_of(first_row);
    for (int row = 1; ranges_ && row < rows_.height; ++row) {
      const KeyRange own = range_of(first_row + row);
      common = {builder_.let_index(max(common.begin, own.begin)), builder_.let_index(min(common.end, own.end))};
    }
    if (ranges_) common.end = builder_.let_index(max(common.begin, common.end));
    common = within(block, common);
    const auto add_edges = [&](const std::function<KeyRange(const KeyRange& own)>& edge_of) {
      builder_.for_range("row", first_row, min(first_row + rows_.height, rows_.count), [&](const Dim& row) {
        const KeyRange edge = edge_of(within(block, range_of(row)));
        for_each_panel([&](const Panel& panel, const Dim& n) { add_panel(panel, n * panel_width, row, 1, edge, {}); });
      });
    };
    if (ranges_ && access_.begin) {
      builder_.branch(loop::less(Dim(0), common.begin), [&] {
        add_edges([&](const KeyRange& own) { return KeyRange{own.begin, min(own.end, common.begin)}; });
      });
    }
    for_each_panel([&](const Panel& panel, const Dim& number) {
      add_panel(panel, number * panel_width, first_row, rows_.height, common,
                share_of(block.next_values, width, panel_width, number, tile, source_.block_length()));
    });
    if (ranges_) {
      builder_.branch(loop::less(common.end, block.count),
                      [&] { add_edges([&](const KeyRange& own) { return KeyRange{common.end, own.end}; }); });
    }
  });
}

/// After the pages of a single query's segment, its thread takes those of the next head, or else the following ones.
KeyBlock QueryBlock::block_at(const Dim& number, const KeyRange& blocks) const {
  KeyBlock block = source_.block(sequence_, rows_.kv_head, number);
  if (!access_.block_table) return block;
  const Condition is_last = Condition(rows_.is_one_query) && Condition::equal(number + 1, blocks.end);
  const Condition has_next_head = Condition::less(rows_.kv_head + 1, access_.kv_heads());
  const Dim head = select(is_last, select(has_next_head, rows_.kv_head + 1, 0), rows_.kv_head);
  const Dim later = min(select(is_last && has_next_head, blocks.begin, number + 1), access_.block_table.dim(1) - 1);
  const KeyBlock next = source_.block(sequence_, builder_.let_index(head), builder_.let_index(later));
  block.next_keys = next.keys.pointer;
  block.next_values = next.values.pointer;
  block.next_key_scales = next.key_scales;
  block.next_value_scales = next.value_scales;
  return block;
}

void QueryBlock::attend(const KeyRange& blocks) const {
  builder_.for_each("row", tiles() * rows_.height,
                    [&](const Dim& row) { RowAccumulators(access_, accumulators_, row).clear(); });
  builder_.for_range("block", blocks.begin, blocks.end, [&](const Dim& number) {
    const KeyBlock block = block_at(number, blocks);
    if (words_) {
      words_->multiply_keys(block);
      builder_.for_each("row", rows_.count, [&](const Dim& row) {
        words_->score(block, row, index_of(row), within(block, range_of(row)), {access_, accumulators_, row},
                      loop::equal(number, blocks.begin));
      });
      builder_.for_each("row", rows_.count, [&](const Dim& row) {
        words_->weigh(block, row, within(block, range_of(row)), {access_, accumulators_, row});
      });
      words_->round_weights(rows_.count);
      words_->add_values(block, within(block, seen_).end, accumulators_);
      return;
    }
    source_.has_key_panels() ? multiply_key_panels(block) : multiply_key_rows(block);
    // Each pass goes over all the rows, so that one row's reduction across lanes overlaps the next one's work.
    builder_.for_each("row", rows_.count,
                      [&](const Dim& row) { find_highest_score(block, row, loop::equal(number, blocks.begin)); });
    builder_.for_each("row", rows_.count, [&](const Dim& row) { exponentiate(block, row); });
    add_values(block);
  });
}

void QueryBlock::attend_in_segments(const KeyRange& blocks, const PrimExpr& spare) const {
  const KeyRange segments = segments_of(blocks);
  const Dim first = builder_.let_index(segments.begin, "segment");
  builder_.for_range("segment", first, segments.end, [&](const Dim& segment) {
    const KeyRange own = blocks_in_segment(segment, blocks);
    QueryBlock part = *this;
    part.accumulators_ = builder_.let(loop::select(loop::less(first, segment), spare, accumulators_), "accumulators");
    part.attend({builder_.let_index(own.begin, "block"), builder_.let_index(own.end, "block")});
    builder_.for_each("row", select(Condition::less(first, segment), rows_.count, 0), [&](const Dim& row) {
      RowAccumulators(access_, accumulators_, row).merge({access_, spare, row});
    });
  });
}

void QueryBlock::finish() const {
  builder_.for_each("row", rows_.count, [&](const Dim& row) {
    RowAccumulators(access_, accumulators_, row).finish(index_of(row), range_of(row));
  });
}

}  // namespace planish::kernels
