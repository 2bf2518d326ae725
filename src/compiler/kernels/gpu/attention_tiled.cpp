// Attention for many queries. A block takes some rows of one KV head through their keys a tile at a time, with an
// online softmax. Keys and values are staged in shared memory, and scores and sums stay in registers. Tiles that no row
// of the block sees are skipped. Where its rows belong to several sequences, the block takes one sequence after
// another.
#include <numeric>

#include "compiler/kernels/gpu/attention_products.h"
#include "ir/loop/convert.h"

namespace planish::kernels::gpu {
namespace {

using loop::PrimExpr;

/// The rows of a block times 1000, plus the keys of a tile.
constexpr Knob<int> kAttentionTileKnob{"attention_tile"};

/// What a block lists for each of its rows.
enum RowField : std::uint8_t { kRowSequence, kRowBegin, kRowEnd, kRowFields };

std::int64_t shared_bytes_of(const AttentionTiling& tiling) {
  const int floats = tiling.rows * (tiling.weight_pitch() + (tiling.on_tensor_cores ? 0 : tiling.query_pitch())) +
                     tiling.threads() + 4;
  return (tiling.key_elements() + tiling.value_elements()) * size_of(tiling.staged_type()) + 4 * floats +
         8 * kRowFields * tiling.rows;
}

/// The tilings that fit a block's shared memory and a thread's registers, with the most promising first.
std::vector<AttentionTiling> attention_tilings(const AttentionAccess& access) {
  constexpr std::int64_t kLargestHead = 256;
  constexpr int kLargestHeadInFragments = 128;
  // The loads of a tile that a thread has in flight, which must each have registers.
  constexpr int kMostLoads = 32;
  if (!(access.depth() * access.width()).is_constant() || access.depth() == 0) return {};
  if (std::max(access.depth().constant(), access.width().constant()) > kLargestHead) return {};
  const Kernel& kernel = access.kernel();
  const Gpu& gpu = kernel.target().gpu;
  const auto padded = [](const Dim& size) {
    return static_cast<int>(round_up(size, AttentionTiling::kStep).constant());
  };
  const int depth = padded(access.depth());
  const int width = padded(access.width());
  const bool on_tensor_cores = access.keys.dtype() == ElementType::f16 && access.values.dtype() == ElementType::f16 &&
                               gpu.tensor_instruction(ElementType::f16) && !kernel.options().exact &&
                               std::max(depth, width) <= kLargestHeadInFragments;
  std::vector<AttentionTiling> tilings;
  for (const int rows : {64, 32, 16, 128}) {
    for (const int keys : {64, 32, 16}) {
      const AttentionTiling tiling{on_tensor_cores, static_cast<bool>(access.block_table), rows, keys, depth, width};
      const int staged_bytes = keys * (depth + width) * size_of(tiling.staged_type());
      const bool has_registers = staged_bytes <= kMostLoads * loop::kWidestAccess * tiling.threads() &&
                                 (keys < 64 || depth + width <= kLargestHeadInFragments);
      if (has_registers && shared_bytes_of(tiling) <= gpu.shared_bytes) tilings.push_back(tiling);
    }
  }
  return tilings;
}

/// The code of one block. `place` is its number along the rows, its entry of the batch, and its KV head.
class TiledAttention : AttentionWriter {
 public:
  TiledAttention(const AttentionAccess& access, const AttentionTiling& tiling, const Shape& place, const Dim& thread)
      : AttentionWriter(access),
        tiling_(tiling),
        first_row_(builder_.let_index(place[0]) * tiling.rows),
        batch_(place[1]),
        kv_head_(place[2]),
        team_(kernel_, thread, AttentionTiling::kTeam, Team::Neighbours::members, tiling.threads()),
        spoiled_(builder_.array(ElementType::i32, 1, loop::LocalArray::Scope::block)) {
    constexpr int kApart = AttentionTiling::kRowsApart;
    const Shape at = split_block(builder_, team_.number(), {tiling.rows / (2 * kApart), kApart});
    const Dim row = at[0] * 2 * kApart + at[1];
    tile_ = {tiling,
             thread,
             team_.member(),
             {row, row + kApart},
             [this](const Dim& own) {
               const Dim last = access_.rows() - 1;
               return access_.index_of(batch_, kv_head_, known_below(builder_, min(first_row_ + own, last), last + 1));
             },
             staging_array(tiling.key_elements(), access.depth() != tiling.depth, thread),
             staging_array(tiling.value_elements(), access.width() != tiling.width, thread),
             shared_floats(std::int64_t{tiling.rows} * tiling.weight_pitch())};
  }

  void generate() {
    builder_.store(spoiled_, Dim(0), flag(0), loop::equal(tile_.thread, Dim(0)));
    for (int row = 0; row < 2; ++row) {
      indices_[row] = tile_.index_of(tile_.rows[row]);
      ranges_[row] = range_of(indices_[row]).second;
      softmaxes_[row] = start_softmax();
    }
    sums_.resize(tiling_.width / (AttentionTiling::kTeam * tiling_.column_run()));
    for (PrimExpr& run : sums_)
      run = builder_.mutable_variable(loop::literal({ElementType::f32, 2 * tiling_.column_run()}, 0), "sum");
    products_ = AttentionProducts::create(access_, tile_, team_);
    if (access_.is_dense() && !access_.ranges_vary()) {
      take_keys(batch_, ranges_[0], ranges_);
    } else {
      take_each_sequence();
    }
    for (int row = 0; row < 2; ++row) finish(row);
  }

 private:
  static PrimExpr flag(int value) { return loop::integer_literal({ElementType::i32}, value); }

  PrimExpr staging_array(int count, bool has_padding, const Dim& thread) const {
    const PrimExpr array = builder_.array(tiling_.staged_type(), count, loop::LocalArray::Scope::block);
    builder_.for_each("round", has_padding ? ceil_div(count, tiling_.threads()) : 0, [&](const Dim& round) {
      if_below(builder_, round * tiling_.threads() + thread, count,
               [&](const Dim& place) { builder_.store(array, place, loop::literal({tiling_.staged_type()}, 0)); });
    });
    return array;
  }

  /// The sequence of the row at `index`, and the positions that the row sees.
  std::pair<Dim, KeyRange> range_of(const Shape& index) const {
    const Dim sequence = access_.sequence_of(batch_, index[2]);
    const KeyRange stored = access_.keys_of(sequence);
    return {sequence, access_.range_of(batch_, index[2], stored.end - stored.begin)};
  }

  /// Goes down the rows, and takes the keys at the end of each stretch of rows that have one sequence.
  void take_each_sequence() {
    const PrimExpr list = builder_.array(ElementType::i64, kRowFields * tiling_.rows, loop::LocalArray::Scope::block);
    if_below(builder_, tile_.thread, tiling_.rows, [&](const Dim& row) {
      const auto [sequence, range] = range_of(tile_.index_of(row));
      builder_.store(list, run_at(row * kRowFields, kRowFields), as_vector({sequence, range.begin, range.end}));
    });
    builder_.barrier();
    const auto field = [&](const Dim& row, RowField which) { return loop::load(list, row * kRowFields + int{which}); };
    const PrimExpr top = builder_.mutable_variable(Dim(0), "top");
    const PrimExpr begin = builder_.mutable_variable(access_.most_keys(), "begin");
    const PrimExpr end = builder_.mutable_variable(Dim(0), "end");
    builder_.for_each("row", tiling_.rows, [&](const Dim& row) {
      builder_.assign(begin, loop::minimum(begin, field(row, kRowBegin)));
      builder_.assign(end, loop::maximum(end, field(row, kRowEnd)));
      const Dim sequence = as_index(builder_, field(row, kRowSequence));
      const PrimExpr goes_on =
          builder_.let(loop::both(loop::less(row + 1, Dim(tiling_.rows)),
                                  loop::equal(field(min(row + 1, tiling_.rows - 1), kRowSequence), sequence)));
      std::array<KeyRange, 2> own = ranges_;
      for (int i = 0; i < 2; ++i) {
        const PrimExpr takes_part = contains({as_index(builder_, top), row + 1}, tile_.rows[i]);
        own[i].end = as_index(builder_, loop::select(takes_part, own[i].end, Dim(0)));
      }
      // An empty range does what a branch would, and keeps the barriers out of one.
      take_keys(sequence, {as_index(builder_, begin), as_index(builder_, loop::select(goes_on, Dim(0), end))}, own);
      builder_.assign(top, loop::select(goes_on, top, row + 1));
      builder_.assign(begin, loop::select(goes_on, begin, access_.most_keys()));
      builder_.assign(end, loop::select(goes_on, end, Dim(0)));
    });
  }

  /// Takes the tiles that overlap `any`. This thread's rows see only the positions in `own`.
  void take_keys(const Dim& sequence, const KeyRange& any, const std::array<KeyRange, 2>& own) {
    builder_.for_range("tile", any.begin / tiling_.keys, ceil_div(any.end, tiling_.keys), [&](const Dim& number) {
      const Dim first = number * tiling_.keys;
      stage(sequence, first, any);
      const std::array seen{within(own[0], first, tiling_.keys), within(own[1], first, tiling_.keys)};
      const RowRuns weights = weigh(products_->multiply_keys(), first, seen);
      products_->add_values(weights, sums_, seen, builder_.let(loop::equal(loop::load(spoiled_, Dim(0)), flag(0))));
    });
  }

  /// Some elements on their way to shared memory.
  struct StagedRun {
    PrimExpr elements;
    Dim place;
    PrimExpr is_own;
  };

  /// Loads this thread's share of `count` rows of `length` elements. `index_of` finds an element in the operand.
  std::vector<StagedRun> fetch(graph::Value past, graph::Value rest, int count, int length, int pitch,
                               const std::function<Shape(const Dim& row, const Dim& element)>& index_of) const {
    const int width = std::gcd(loop::kWidestAccess / size_of(rest.dtype()), length);
    const int runs = count * length / width;
    std::vector<StagedRun> fetched;
    for (int first = 0; first < runs; first += tiling_.threads()) {
      const Shape at = split_block(builder_, min(tile_.thread + first, runs - 1), {count, length / width});
      fetched.push_back({read_parts(past, rest, index_of(at[0], at[1] * width), {width, width}),
                         at[0] * pitch + at[1] * width, loop::in_range(tile_.thread + first, runs)});
    }
    return fetched;
  }

  /// Fills the tile. A page is read whole, and other keys beyond `any` repeat its last one.
  void stage(const Dim& sequence, const Dim& first, const KeyRange& any) const {
    const KeyRange stored = access_.keys_of(sequence);
    const Dim page = tiling_.is_paged ? access_.page_of(sequence, first / graph::kPagePositions) : 0;
    const std::int64_t tiles_in_page = graph::kPagePositions / tiling_.keys;
    const Dim offset = known_below(builder_, first / tiling_.keys % tiles_in_page, tiles_in_page) * tiling_.keys;
    const auto by_position = [&](const Dim& key, const Dim& element) -> Shape {
      if (tiling_.is_paged) return {page, kv_head_, offset + key, element};
      const Shape located = locate(sequence, stored, min(first + key, any.end - 1));
      return {located[0], kv_head_, located[1], element};
    };
    const auto by_depth = [&](const Dim& k, const Dim& key) -> Shape { return {page, kv_head_, k, offset + key}; };
    const auto depth = static_cast<int>(access_.depth().constant());
    const auto width = static_cast<int>(access_.width().constant());
    const std::vector<StagedRun> keys =
        tiling_.is_paged
            ? fetch({}, access_.keys, depth, tiling_.keys, tiling_.key_pitch(), by_depth)
            : fetch(access_.past_keys, access_.keys, tiling_.keys, depth, tiling_.key_pitch(), by_position);
    const std::vector<StagedRun> values =
        fetch(access_.past_values, access_.values, tiling_.keys, width, tiling_.value_pitch(), by_position);
    const auto publish = [&](const PrimExpr& array, const StagedRun& run) {
      builder_.store(array, run_at(run.place, run.elements.lanes()),
                     loop::convert(builder_, run.elements, tiling_.staged_type()), run.is_own);
    };
    // Other threads may still be reading the previous tile.
    builder_.barrier();
    for (const StagedRun& run : keys) publish(tile_.keys, run);
    PrimExpr zeros = loop::real(0);
    for (const StagedRun& run : values) {
      publish(tile_.values, run);
      zeros = builder_.let(loop::multiply_add(widened(run.elements), loop::real(0), zeros));
    }
    const PrimExpr zero = zeros.lanes() == 1 ? zeros : loop::horizontal_add(zeros);
    builder_.store(spoiled_, Dim(0), flag(1), loop::logical_not(loop::equal(zero, loop::real(0))));
    builder_.barrier();
  }

  /// Turns the products into weights, and shrinks the sums to match.
  RowRuns weigh(const RowRuns& products, const Dim& first, const std::array<KeyRange, 2>& seen) {
    const int length = tiling_.key_run();
    std::array<std::vector<PrimExpr>, 2> scores;
    std::vector<PrimExpr> factors;
    for (int row = 0; row < 2; ++row) {
      for (int i = 0; i < std::ssize(products) * length; ++i) {
        const Dim key = (i / length * AttentionTiling::kTeam + tile_.member) * length + i % length;
        scores[row].push_back(
            score_of(indices_[row], first, key, seen[row], lane(products[i / length], row * length + i % length)));
      }
      factors.insert(factors.end(), tiling_.column_run(), advance(softmaxes_[row], team_, scores[row]));
    }
    for (const PrimExpr& run : sums_) builder_.assign(run, run * as_vector(factors));
    RowRuns weights;
    for (int start = 0; start < std::ssize(scores[0]); start += length) {
      std::vector<PrimExpr> both;
      for (const auto& row : scores) both.insert(both.end(), row.begin() + start, row.begin() + start + length);
      weights.push_back(as_vector(both));
    }
    return weights;
  }

  void finish(int row) {
    const PrimExpr total = team_.reduce(graph::Reduction::sum, softmaxes_[row].total);
    const PrimExpr divisor = access_.divisor(indices_[row][1], ranges_[row], softmaxes_[row].highest, total);
    const PrimExpr share = builder_.let(loop::real(1 / products_->scale()) / divisor, "share");
    const int length = tiling_.column_run();
    const int width = std::gcd(length, static_cast<int>(access_.width().constant()));
    builder_.branch(loop::less(first_row_ + tile_.rows[row], access_.rows()), [&] {
      for (int i = 0; i < std::ssize(sums_) * length; i += width) {
        const Dim column = (i / length * AttentionTiling::kTeam + tile_.member) * length + i % length;
        const PrimExpr sums =
            loop::shuffle({sums_[i / length]}, width, [&](int number) { return row * length + i % length + number; });
        if_below(builder_, column / width, access_.width() / width, [&](const Dim& run) {
          const PrimExpr results = builder_.let(kernel_.options().exact ? sums / divisor : sums * share);
          Evaluator(kernel_).finish_anchor(joined(indices_[row], {run * width}), results, {width, width});
        });
      }
    });
  }

  const AttentionTiling& tiling_;
  Dim first_row_;
  Dim batch_;
  Dim kv_head_;
  Team team_;
  PrimExpr spoiled_;  ///< In shared memory: 1 once the block has staged a value that is not finite.
  AttentionTile tile_;
  std::unique_ptr<AttentionProducts> products_;
  // Of this thread's two rows.
  std::array<Shape, 2> indices_;
  std::array<KeyRange, 2> ranges_;
  std::array<RunningSoftmax, 2> softmaxes_;
  RowRuns sums_;
};

}  // namespace

bool suits_tiled_attention(const AttentionAccess& access) { return !attention_tilings(access).empty(); }

std::string generate_tiled_attention(const AttentionAccess& access) {
  Kernel& kernel = access.kernel();
  loop::Builder& builder = kernel.builder();
  const std::vector<AttentionTiling> tilings = attention_tilings(access);
  const auto code_of = [](const AttentionTiling& tiling) { return tiling.rows * 1000 + tiling.keys; };
  std::vector<int> codes(tilings.size());
  std::ranges::transform(tilings, codes.begin(), code_of);
  const AttentionTiling& tiling =
      *std::ranges::find(tilings, kernel.choose(kAttentionTileKnob, codes[0], codes), code_of);
  const Shape grid{builder.let_index(ceil_div(access.rows(), tiling.rows)), access.queries.dim(0), access.kv_heads()};
  const auto body = [&](const Dim& block, const Dim& thread) {
    Shape place = split_block(builder, block, grid);
    // The last rows of causal attention see the most keys, so they start first.
    place[0] = known_below(builder, grid[0] - 1 - place[0], grid[0]);
    TiledAttention(access, tiling, place, thread).generate();
  };
  // Unless it is told how few blocks are enough, NVIDIA's compiler spills registers to fit one more.
  builder.launch(product(grid), tiling.threads(), body, {.resident_blocks = kBlockThreads / tiling.threads()});
  return fmt::format("tiles of {}x{}{}", tiling.rows, tiling.keys, tiling.on_tensor_cores ? " on tensor cores" : "");
}

}  // namespace planish::kernels::gpu
