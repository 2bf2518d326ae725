// Attention over the session's cache, a block of positions at a time, with a softmax that is corrected as it goes.
//
// The cache is a row of blocks, so it grows at its end. For each head, a block holds the keys with a position in each
// lane, and then the values. The query heads that share a key head are rows of one product.
#include <numbers>

#include "compiler/kernels/gemm/tile.h"
#include "compiler/kernels/generators.h"
#include "ir/graph/language.h"
#include "ir/loop/convert.h"
#include "ir/loop/vector_math.h"

namespace planish::kernels {
namespace {

using loop::Expr;

constexpr std::int64_t kBlock = 64;
constexpr int kTallestTile = 6;
/// So many tiles of rows use a block while it is in L1.
constexpr std::int64_t kTilesInTask = 8;
/// One position has few rows, so its blocks are shared out among tasks, whose results are then merged.
constexpr std::int64_t kMostSegments = 8;
constexpr std::int64_t kFewestBlocksInSegment = 2;
/// Lower than any score, but finite, so that a row that has seen nothing yet has no NaN.
constexpr double kNoScore = -1e30;

class CachedAttention {
 public:
  explicit CachedAttention(Kernel& kernel)
      : kernel_(kernel),
        builder_(kernel.builder()),
        node_(*kernel.anchor()),
        how_(ops::attention_of(node_)),
        lanes_(kernel.lanes()),
        count_(node_.inputs[0].dim(0)),
        past_(Dim::symbol(graph::kPast)),
        heads_(node_.inputs[1].dim(1).constant()),
        sharing_(node_.inputs[0].dim(1).constant() / heads_),
        depth_(node_.inputs[0].dim(2).constant()),
        width_(node_.inputs[2].dim(2).constant()),
        pitch_(round_up(width_, lanes_)),
        stored_(kernel.options().exact ? DType::f32 : how_.cache),
        queries_(kernel.operand(node_.inputs[0], Kernel::Need::contiguous_rows)),
        cache_(kernel.state({stored_, {heads_, kBlock * (depth_ + pitch_)}})) {}

  std::string generate() {
    append();
    builder_.branch(loop::equal(count_, Dim(1)), [&] { attend_one_position(); }, [&] { attend_many_positions(); });
    return fmt::format("blocks of {} in {}", kBlock, name_of(stored_));
  }

 private:
  /// Some rows of one key head, and the blocks that they are to see.
  struct Task {
    Dim head;
    Dim first_row;
    Dim tiles;
    int height;
    Dim first_block;
    Dim end_block;
    Expr sums;  ///< For each row: the weighted values, a vector that adds up to the weights, and one of the highest
                ///< score.
    Expr scores;
  };

  std::int64_t sums_pitch() const { return pitch_ + 2L * lanes_; }
  Expr vector_at(const Dim& first) const { return loop::ramp(first, 1, lanes_); }
  Expr keys_of(const Dim& block, const Dim& head) const {
    return loop::address(cache_, (block * heads_ + head) * kBlock * (depth_ + pitch_));
  }
  Expr values_of(const Expr& keys) const { return loop::address(keys, Dim(kBlock * depth_)); }
  /// Rows beyond the last repeat its position.
  Dim position_of(const Dim& row) const { return min(row / sharing_, count_ - 1); }
  Dim first_block_for(const Dim& position) const {
    return how_.window > 0 ? max(past_ + position + 1 - how_.window, 0) / kBlock : 0;
  }

  void append() {
    const Dim first_block = builder_.let_index(past_ / kBlock);
    const Dim blocks = ceil_div(past_ + count_, kBlock) - first_block;
    builder_.for_threads("block", blocks, [&](const Dim& number, const Dim& /*worker*/) {
      const Dim start = builder_.let_index((first_block + number) * kBlock);
      builder_.for_each("head", heads_, [&](const Dim& head) {
        const Expr keys = builder_.let(keys_of(first_block + number, head));
        builder_.for_range("slot", max(past_ - start, 0), min(past_ + count_ - start, kBlock), [&](const Dim& slot) {
          const auto keep = [&](graph::Value from, const Expr& to, std::int64_t stride) {
            for_each_vector(builder_, from.dim(2), lanes_, [&](const Dim& first, const Lanes& lanes) {
              Evaluator evaluator(kernel_, builder_, lanes);
              const Expr values = evaluator.read(from, {start + slot - past_, head, first + lanes.lane()});
              evaluator.store(to, (first + lanes.lane()) * stride, loop::convert(builder_, values, stored_));
            });
          };
          keep(node_.inputs[1], loop::address(keys, slot), kBlock);
          keep(node_.inputs[2], loop::address(values_of(keys), slot * pitch_), 1);
        });
      });
    });
  }

  /// The columns of the widest tile of this height that the registers hold.
  std::int64_t tile_columns(int height) const {
    std::int64_t columns = kBlock;
    while ((height + 1) * (columns / lanes_) + 1 > kernel_.target().vector_registers) columns /= 2;
    return columns;
  }

  void compute_scores(const Task& task, const Dim& first_row, const Expr& keys, const Lookahead& ahead) {
    std::vector<Expr> rows(task.height);
    for (int i = 0; i < task.height; ++i) {
      const Dim row = first_row + i;
      rows[i] = builder_.let(queries_.address({position_of(row), task.head * sharing_ + row % sharing_, 0}), "query");
    }
    const std::int64_t columns = tile_columns(task.height);
    builder_.for_each("panel", kBlock / columns, [&](const Dim& panel) {
      Tile tile(builder_, kernel_.target(), task.height, columns);
      tile.accumulate(rows, {{depth_}, {1}}, {loop::address(keys, panel * columns), kBlock, columns, true},
                      ahead.advanced(panel * depth_));
      tile.drain([&](int row, std::int64_t column, const Expr& sums, const Lanes&) {
        builder_.store(task.scores, vector_at(row * kBlock + panel * columns + column), sums);
      });
    });
  }

  /// In units of ln 2. `distance` is from the first lane to the row's own position.
  Expr finished_score(const Expr& product, const Dim& distance, const Expr& slope) {
    using std::numbers::log2e;
    Expr score = product * loop::real(how_.scale * log2e);
    if (how_.score_limit > 0)
      score = loop::tanh(builder_, builder_.let(product * loop::real(how_.scale / how_.score_limit))) *
              loop::real(how_.score_limit * log2e);
    const auto whole = [](std::int64_t value) { return loop::integer_literal({DType::i32}, value); };
    const Expr distances = builder_.let(loop::cast(distance, DType::i32) - loop::ramp(whole(0), 1, lanes_));
    if (slope) score = loop::multiply_add(loop::cast(distances, DType::f32), slope * loop::real(-log2e), score);
    Expr is_seen = loop::less(whole(-1), distances);
    if (how_.window > 0) is_seen = is_seen & loop::less(distances, whole(how_.window));
    return builder_.let(loop::select(is_seen, score, loop::real(-std::numeric_limits<double>::infinity())), "score");
  }

  /// Turns a row of scores into weights, and scales its sums down if its highest score has risen.
  void weigh(const Task& task, const Dim& row, const Expr& scores, const Expr& sums, const Dim& block) {
    const Dim distance = builder_.let_index(past_ + position_of(row) - block * kBlock, "distance");
    const Expr slope =
        how_.slopes ? Evaluator(kernel_, builder_).read(how_.slopes, {task.head * sharing_ + row % sharing_}) : Expr();
    const Expr before = builder_.let(loop::load(sums, vector_at(pitch_ + lanes_)));
    std::vector<Expr> finished;
    Expr highest = before;
    for (std::int64_t first = 0; first < kBlock; first += lanes_) {
      finished.push_back(finished_score(loop::load(scores, vector_at(first)), distance - first, slope));
      highest = builder_.let(loop::select(loop::less(highest, finished.back()), finished.back(), highest));
    }
    builder_.branch(loop::horizontal_max(loop::less(before, highest)), [&] {
      const Expr raised = builder_.let(loop::splat(loop::horizontal_max(highest), lanes_));
      const Expr factor = builder_.let(loop::weight_of(builder_, before - raised));
      builder_.store(sums, vector_at(pitch_ + lanes_), raised);
      for (std::int64_t first = 0; first <= pitch_; first += lanes_)
        builder_.store(sums, vector_at(first), loop::load(sums, vector_at(first)) * factor);
    });
    const Expr now = builder_.let(loop::load(sums, vector_at(pitch_ + lanes_)));
    Expr total = loop::load(sums, vector_at(pitch_));
    for (std::int64_t i = 0; i < std::ssize(finished); ++i) {
      const Expr weights = builder_.let(loop::weight_of(builder_, finished[i] - now));
      builder_.store(scores, vector_at(i * lanes_), weights);
      total = total + weights;
    }
    builder_.store(sums, vector_at(pitch_), total);
  }

  void add_values(const Task& task, const Expr& sums, const Expr& values, const Dim& filled, const Lookahead& ahead) {
    std::vector<Expr> rows(task.height);
    for (int row = 0; row < task.height; ++row) rows[row] = loop::address(task.scores, Dim(row * kBlock));
    const std::int64_t widest = tile_columns(task.height);
    const auto add_panel = [&](const Dim& panel, std::int64_t columns) {
      Tile tile(builder_, kernel_.target(), task.height, columns);
      const Panel right{builder_.let(loop::address(values, panel * widest)), pitch_, columns, true};
      builder_.branch(
          loop::equal(filled, Dim(kBlock)),
          [&] { tile.accumulate(rows, {{kBlock}, {1}}, right, ahead.advanced(panel * kBlock)); },
          [&] { tile.accumulate(rows, {{filled}, {1}}, right, {}); });
      tile.drain([&](int row, std::int64_t column, const Expr& added, const Lanes&) {
        const Expr place = vector_at(row * sums_pitch() + panel * widest + column);
        builder_.store(sums, place, loop::load(sums, place) + added);
      });
    };
    builder_.for_each("panel", pitch_ / widest, [&](const Dim& panel) { add_panel(panel, widest); });
    if (pitch_ % widest != 0) add_panel(pitch_ / widest, pitch_ % widest);
  }

  /// With `prefetches`, each tile fetches its share of the next block.
  void attend(const Task& task, bool prefetches) {
    builder_.for_each("row", task.tiles * task.height, [&](const Dim& row) {
      for (std::int64_t first = 0; first < sums_pitch(); first += lanes_)
        builder_.store(task.sums, vector_at(row * sums_pitch() + first), loop::real(first > pitch_ ? kNoScore : 0));
    });
    const std::int64_t columns = tile_columns(task.height);
    builder_.for_range("block", task.first_block, task.end_block, [&](const Dim& block) {
      const Expr keys = builder_.let(keys_of(block, task.head), "keys");
      const Expr next = builder_.let(keys_of(block + 1, task.head), "next");
      builder_.for_each("tile", task.tiles, [&](const Dim& tile) {
        const auto share_of = [&](const Expr& start, std::int64_t length, std::int64_t steps) -> Lookahead {
          if (!prefetches) return {};
          const std::int64_t panels = ceil_div(length, columns);
          return Lookahead{start, ceil_div(length, task.tiles.constant() * panels)}.advanced(tile * panels * steps);
        };
        const Dim first_row = builder_.let_index(task.first_row + tile * task.height, "row");
        const Dim seen = past_ + position_of(first_row + task.height - 1) + 1;
        const Dim filled = builder_.let_index(min(seen - block * kBlock, kBlock), "filled");
        builder_.branch(loop::less(Dim(0), filled), [&] {
          const Expr sums = builder_.let(loop::address(task.sums, tile * task.height * sums_pitch()), "sums");
          compute_scores(task, first_row, keys, share_of(next, kBlock, depth_));
          builder_.for_each("row", task.height, [&](const Dim& row) {
            weigh(task, first_row + row, builder_.let(loop::address(task.scores, row * kBlock)),
                  builder_.let(loop::address(sums, row * sums_pitch())), block);
          });
          add_values(task, sums, values_of(keys), filled, share_of(values_of(next), pitch_, kBlock));
        });
      });
    });
  }

  void finish(const Dim& position, const Dim& query_head, const Expr& sums) {
    const Expr inverse = builder_.let(loop::real(1) / loop::horizontal_add(loop::load(sums, vector_at(pitch_))));
    for_each_vector(builder_, width_, lanes_, [&](const Dim& first, const Lanes& lanes) {
      Evaluator(kernel_, builder_)
          .finish_anchor({position, query_head, first}, builder_.let(loop::load(sums, vector_at(first)) * inverse),
                         lanes);
    });
  }

  void attend_many_positions() {
    constexpr std::int64_t kRows = kTilesInTask * kTallestTile;
    const Dim all_rows = count_ * sharing_;
    const Dim chunks = builder_.let_index(ceil_div(all_rows, kRows), "chunks");
    builder_.for_threads("task", heads_ * chunks, [&](const Dim& number, const Dim& worker) {
      const Dim head = builder_.let_index(number / chunks, "head");
      const Dim first_row = builder_.let_index((number - head * chunks) * kRows, "first_row");
      const Dim rows = builder_.let_index(min(all_rows - first_row, kRows), "rows");
      const Task task{head,
                      first_row,
                      ceil_div(rows, kTallestTile),
                      kTallestTile,
                      first_block_for(position_of(first_row)),
                      (past_ + position_of(first_row + rows - 1)) / kBlock + 1,
                      kernel_.scratch(kRows * sums_pitch(), worker),
                      kernel_.scratch(kTallestTile * kBlock, worker)};
      attend(task, false);
      builder_.for_each("row", rows, [&](const Dim& row) {
        finish(builder_.let_index((first_row + row) / sharing_),
               builder_.let_index(head * sharing_ + (first_row + row) % sharing_),
               builder_.let(loop::address(task.sums, row * sums_pitch())));
      });
    });
  }

  void merge(const Expr& into, const Expr& from) {
    const Expr place = vector_at(pitch_ + lanes_);
    const Expr highest = builder_.let(loop::maximum(loop::load(into, place), loop::load(from, place)));
    const Expr own = builder_.let(loop::weight_of(builder_, loop::load(into, place) - highest));
    const Expr other = builder_.let(loop::weight_of(builder_, loop::load(from, place) - highest));
    builder_.store(into, place, highest);
    builder_.for_each("vector", pitch_ / lanes_ + 1, [&](const Dim& vector) {
      const Expr each = vector_at(vector * lanes_);
      builder_.store(into, each, loop::multiply_add(loop::load(from, each), other, loop::load(into, each) * own));
    });
  }

  void attend_one_position() {
    int height = kTallestTile;
    while (sharing_ % height != 0) --height;
    const Dim first_block = builder_.let_index(first_block_for(0));
    const Dim blocks = builder_.let_index(past_ / kBlock + 1 - first_block, "blocks");
    const Dim segments = builder_.let_index(max(min(blocks / kFewestBlocksInSegment, kMostSegments), 1), "segments");
    const std::int64_t task_floats = round_up(sharing_ * sums_pitch(), kCacheLineBytes / 4);
    const Expr all_sums = kernel_.scratch(kMostSegments * heads_ * task_floats);
    builder_.for_threads("task", segments * heads_, [&](const Dim& number, const Dim& worker) {
      const Dim segment = builder_.let_index(number / heads_, "segment");
      attend({builder_.let_index(number % heads_, "head"), 0, sharing_ / height, height,
              first_block + blocks * segment / segments, first_block + blocks * (segment + 1) / segments,
              builder_.let(loop::address(all_sums, number * task_floats)), kernel_.scratch(height * kBlock, worker)},
             true);
    });
    builder_.for_each_index("head", {heads_, sharing_}, [&](const Shape& index) {
      const Expr sums = builder_.let(loop::address(all_sums, index[0] * task_floats + index[1] * sums_pitch()));
      builder_.for_range("segment", 1, segments,
                         [&](const Dim& segment) { merge(sums, loop::address(sums, segment * heads_ * task_floats)); });
      finish(0, index[0] * sharing_ + index[1], sums);
    });
  }

  Kernel& kernel_;
  loop::Builder& builder_;
  const graph::Node& node_;
  ops::Attention how_;
  int lanes_;
  Dim count_;
  Dim past_;
  std::int64_t heads_;    ///< Of keys.
  std::int64_t sharing_;  ///< Query heads for each.
  std::int64_t depth_;
  std::int64_t width_;  ///< Of a value.
  std::int64_t pitch_;
  DType stored_;
  View queries_;
  Expr cache_;
};

}  // namespace

std::string generate_cached_attention(Kernel& kernel) { return CachedAttention(kernel).generate(); }

}  // namespace planish::kernels
