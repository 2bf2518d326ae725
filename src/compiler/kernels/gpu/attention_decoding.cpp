// Attention for decoding, whose time goes into reading a paged KV cache.
//
// A block takes one query, for some heads of one GQA group, through its positions in rounds of a few pages. Each thread
// asks for all its keys and values of a round before it uses any, so a round waits for memory once. A long sequence is
// split: its rounds are dealt out to several blocks, and a second launch combines their parts in a fixed order.
#include <bit>
#include <numeric>

#include "compiler/kernels/gpu/attention.h"
#include "compiler/kernels/gpu/instructions.h"

namespace planish::kernels::gpu {
namespace {

using graph::kPagePositions;
using loop::PrimExpr;

/// The pages that a block reads in a round.
constexpr Knob<int> kRoundPagesKnob{"round_pages"};
/// The heads of a GQA group that share a block.
constexpr Knob<int> kBlockHeadsKnob{"block_heads"};
/// Up to so many positions in the block table, a second launch costs more than splitting saves.
constexpr Knob<int> kUnsplitPositionsKnob{"unsplit_positions"};
/// The blocks for each multiprocessor that splitting aims at.
constexpr Knob<int> kSplitBlocksKnob{"split_blocks"};

/// A thread holds its share of these bytes in registers.
constexpr std::int64_t kMostRoundBytes = 128 * 1024;

std::int64_t bytes_of_page(const AttentionAccess& access) {
  return kPagePositions * (access.depth().constant() * size_of(access.keys.dtype()) +
                           access.width().constant() * size_of(access.values.dtype()));
}

/// The elements that a thread loads at once from a row of `length`.
int elements_in_load(graph::Value stored, std::int64_t length) {
  return static_cast<int>(std::gcd<std::int64_t>(loop::kWidestAccess / size_of(stored.dtype()), length));
}

/// How the threads of a block share a round.
struct DecodingPlan {
  explicit DecodingPlan(const AttentionAccess& access);

  int positions() const { return pages * static_cast<int>(kPagePositions); }
  /// The threads that share the depth of one run of keys.
  int slices() const { return kBlockThreads * key_run / positions(); }
  /// The threads that share the positions of one run of the values' columns.
  int strands() const {
    return static_cast<int>(
        std::min<std::int64_t>(std::bit_floor<unsigned>(kBlockThreads * value_run / width), kPagePositions));
  }
  /// The floats of a head that threads pass to each other to be added up.
  int exchanged() const { return std::max(slices() * positions(), strands() * width); }

  int depth;
  int width;
  int key_run;    ///< The positions of one load of keys.
  int value_run;  ///< The columns of one load of values.
  int pages = 1;
  int heads = 1;
};

DecodingPlan::DecodingPlan(const AttentionAccess& access)
    : depth(static_cast<int>(access.depth().constant())),
      width(static_cast<int>(access.width().constant())),
      key_run(elements_in_load(access.keys, kPagePositions)),
      value_run(elements_in_load(access.values, width)) {
  Kernel& kernel = access.kernel();
  std::vector<int> page_counts;
  for (const int count : {1, 2, 4}) {
    if (count * bytes_of_page(access) <= kMostRoundBytes) page_counts.push_back(count);
    // By default two blocks fit a multiprocessor's registers.
    constexpr int kUsualLoads = 8;
    if (2 * count * bytes_of_page(access) <= kMostRoundBytes && count * kPagePositions / strands() <= kUsualLoads)
      pages = count;
  }
  pages = kernel.choose(kRoundPagesKnob, pages, page_counts);
  const std::int64_t head_bytes = std::int64_t{4} * (exchanged() + positions() + depth + 4);
  const std::int64_t team_bytes = kernel.target().gpu.has_warps() ? 0 : 4 * kBlockThreads;
  std::vector<int> head_counts;
  for (int count = 1; count <= kBlockThreads / kWarpThreads; ++count) {
    if (access.gqa_group() % count == 0 && count * head_bytes + team_bytes <= kernel.target().gpu.shared_bytes)
      head_counts.push_back(count);
  }
  heads = kernel.choose(kBlockHeadsKnob, head_counts.back(), head_counts);
}

/// The results of the blocks that share a sequence. A record has a row's sums, its highest score and its total.
class AttentionParts : AttentionWriter {
 public:
  AttentionParts(const AttentionAccess& access, const DecodingPlan& plan) : AttentionWriter(access) {
    constexpr std::int64_t kMostParts = 32;
    const Dim rows = access.queries.dim(1) * access.queries.dim(2);
    const int wanted = kernel_.choose(kSplitBlocksKnob, 2, {1, 4, 8}) * kernel_.target().gpu.units;
    const Dim most = max(min(wanted * plan.heads / max(rows, 1), kMostParts), 1);
    const int unsplit = kernel_.choose(kUnsplitPositionsKnob, 384, {0, 128, 256, 512, 1024});
    const Dim useful = select(Condition::at_most(access.most_keys(), unsplit), 1,
                              max(ceil_div(access.most_keys(), plan.positions()), 1));
    parts_ = builder_.let_index(min(useful, most), "parts");
    records_ = kernel_.scratch(graph::TensorType{ElementType::f32, {rows * most, access.width() + 2}});
  }

  const Dim& parts() const { return parts_; }

  void deliver(const Dim& part, const Shape& index, const KeyRange& range, const Dim& column, const PrimExpr& sum,
               const PrimExpr& highest, const PrimExpr& total) const {
    const auto record = [&] {
      builder_.store(records_, record_of(index, part) + column, sum);
      builder_.branch(loop::equal(column, Dim(0)), [&] {
        builder_.store(records_, record_of(index, part) + access_.width(), highest);
        builder_.store(records_, record_of(index, part) + access_.width() + 1, total);
      });
    };
    builder_.branch(loop::less(Dim(1), parts_), record, [&] { finish(index, range, column, sum, highest, total); });
  }

  void combine() const {
    builder_.branch(loop::less(Dim(1), parts_), [&] {
      for_each_element(builder_, {access_.queries.dim(2), access_.queries.dim(1), access_.width()},
                       [&](const Shape& at) { combine_column({0, at[1], at[0]}, at[2]); });
    });
  }

 private:
  Dim record_of(const Shape& index, const Dim& part) const {
    return ((index[2] * access_.queries.dim(1) + index[1]) * parts_ + part) * (access_.width() + 2);
  }

  void finish(const Shape& index, const KeyRange& range, const Dim& column, const PrimExpr& sum,
              const PrimExpr& highest, const PrimExpr& total) const {
    const PrimExpr result = builder_.let(sum / access_.divisor(index[1], range, highest, total));
    Evaluator(kernel_).finish_anchor(joined(index, {column}), result, {});
  }

  void combine_column(const Shape& index, const Dim& column) const {
    // A thread loads several records together, so that it waits for memory once.
    constexpr int kTogether = 8;
    const KeyRange range = access_.range_of(0, index[2], access_.most_keys());
    const RunningSoftmax softmax = start_softmax();
    const PrimExpr sum = builder_.mutable_variable(loop::real(0), "sum");
    builder_.for_each("records", ceil_div(parts_, kTogether), [&](const Dim& number) {
      const auto field = [&](const Dim& offset, double otherwise) {
        std::vector<PrimExpr> numbers;
        for (int i = 0; i < kTogether; ++i) {
          const Dim part = number * kTogether + i;
          const PrimExpr exists = builder_.let(loop::less(part, parts_));
          numbers.push_back(builder_.let(loop::select(
              exists, loop::load(records_, record_of(index, part) + offset, exists), loop::real(otherwise))));
        }
        return builder_.let(as_vector(numbers));
      };
      const PrimExpr sums = field(column, 0);
      const PrimExpr peaks = field(access_.width(), kNoScore);
      const PrimExpr totals = field(access_.width() + 1, 0);
      const PrimExpr higher = builder_.let(loop::maximum(softmax.highest, loop::horizontal_max(peaks)));
      const auto shrinkage = [&](const PrimExpr& peak) {
        return builder_.let(access_.effective(builder_.let(loop::math("exp", {peak - higher}))));
      };
      const PrimExpr factor = shrinkage(softmax.highest);
      const PrimExpr factors = shrinkage(peaks);
      builder_.assign(sum, sum * factor + loop::horizontal_add(sums * factors));
      builder_.assign(softmax.total, softmax.total * factor + loop::horizontal_add(totals * factors));
      builder_.assign(softmax.highest, higher);
    });
    finish(index, range, column, sum, softmax.highest, softmax.total);
  }

  Dim parts_;
  PrimExpr records_;
};

/// The code of one block. `place` starts with its query, its number among the blocks of heads, and its part.
class DecodingBlock : AttentionWriter {
 public:
  DecodingBlock(const AttentionAccess& access, const DecodingPlan& plan, const AttentionParts& results,
                const View& keys, const View& values, const Shape& place, const Dim& thread)
      : AttentionWriter(access),
        plan_(plan),
        results_(results),
        keys_(keys),
        values_(values),
        query_(place[0]),
        first_head_(place[1] * plan.heads),
        kv_head_(builder_.let_index(first_head_ / access.gqa_group(), "head")),
        part_(place[2]),
        thread_(thread),
        team_(kernel_, thread, kWarpThreads),
        key_place_(split_block(builder_, thread, {plan.pages, plan.slices(), kPagePositions / plan.key_run})),
        strand_(builder_.let_index(thread / (plan.width / plan.value_run), "strand")),
        column_(known_below(builder_, thread % (plan.width / plan.value_run), plan.width / plan.value_run) *
                plan.value_run),
        queries_(shared_floats(std::int64_t{plan.heads} * plan.depth)),
        exchanged_(shared_floats(std::int64_t{plan.heads} * plan.exchanged())),
        weights_(shared_floats(std::int64_t{plan.heads} * plan.positions())),
        row_numbers_(shared_floats(std::int64_t{plan.heads} * 2)) {}

  void generate() {
    const Dim sequence = read_sequence();
    const auto read_range = [&] { return access_.range_of(0, query_, access_.most_keys()); };
    const Dim start = builder_.let_index((access_.begin ? read_range().begin : 0) / plan_.positions() + part_, "start");
    // A round's pages are looked up during the round before it, and the first round's before anything is waited for.
    const PrimExpr pages = builder_.mutable_variable(read_pages(sequence, start), "pages");
    const std::vector<PrimExpr> queries = load_queries();
    const KeyRange range = read_range();
    for (int number = 0; number < std::ssize(queries); ++number) {
      const Dim place = thread_ + number * kBlockThreads;
      builder_.store(queries_, place, queries[number], loop::in_range(place, plan_.heads * plan_.depth));
    }
    const RunningSoftmax softmax = start_softmax();
    for (int head = 0; head < plan_.heads; ++head)
      sums_.push_back(builder_.mutable_variable(loop::literal({ElementType::f32, plan_.value_run}, 0), "sum"));
    const Dim left = max(ceil_div(range.end, plan_.positions()) - start, 0);
    builder_.for_each("round", builder_.let_index(ceil_div(left, results_.parts())), [&](const Dim& number) {
      const Dim round = builder_.let_index(start + number * results_.parts(), "round");
      const KeyRange seen = within(range, round * plan_.positions(), plan_.positions());
      const std::vector<PrimExpr> keys = load_keys(pages, seen);
      const std::vector<PrimExpr> values = load_values(pages, seen);
      builder_.assign(pages, read_pages(sequence, round + results_.parts()));
      // The first round waits here for the queries. In every round, the barrier keeps NVIDIA's compiler from delaying
      // the loads of the values until the keys' registers are free.
      builder_.barrier();
      multiply_keys(keys);
      builder_.barrier();
      weigh(softmax, round, seen);
      builder_.barrier();
      add_values(values);
    });
    deliver(softmax, range);
  }

 private:
  /// A run with one sequence need not wait for its number.
  Dim read_sequence() const {
    const PrimExpr sequence = builder_.mutable_variable(Dim(0), "sequence");
    builder_.branch(loop::less(Dim(1), access_.sequence_count()),
                    [&] { builder_.assign(sequence, access_.sequence_of(0, query_)); });
    return as_index(builder_, sequence);
  }

  PrimExpr read_pages(const Dim& sequence, const Dim& round) const {
    std::vector<PrimExpr> pages;
    for (int page = 0; page < plan_.pages; ++page) {
      const Dim block = round * plan_.pages + page;
      const auto [pointer, position] = kernel_.locate(access_.block_table, {sequence, block});
      pages.push_back(builder_.let(loop::load(pointer, position, loop::less(block, access_.block_table.dim(1)))));
    }
    return as_vector(pages);
  }

  Dim clamped_page(const PrimExpr& page) const {
    return as_index(builder_, loop::maximum(loop::minimum(page, access_.keys.dim(0) - 1), Dim(0)));
  }

  Shape row_index(const Dim& head) const { return {0, first_head_ + head, query_}; }

  void for_each_result(const std::function<void(const Dim& head, const Dim& column)>& body) const {
    for (int first = 0; first < plan_.heads * plan_.width; first += kBlockThreads) {
      if_below(builder_, thread_ + first, plan_.heads * plan_.width, [&](const Dim& number) {
        const Shape at = split_block(builder_, number, {plan_.heads, plan_.width});
        body(at[0], at[1]);
      });
    }
  }

  /// Spare threads repeat the last element. With no branch, these loads overlap those of the range and the pages.
  std::vector<PrimExpr> load_queries() const {
    const int count = plan_.heads * plan_.depth;
    std::vector<PrimExpr> queries;
    for (int first = 0; first < count; first += kBlockThreads) {
      const Shape at = split_block(builder_, min(thread_ + first, count - 1), {plan_.heads, plan_.depth});
      queries.push_back(Evaluator(kernel_).read(access_.queries, joined(row_index(at[0]), {at[1]})));
    }
    return queries;
  }

  Dim first_key() const { return key_place_[0] * kPagePositions + key_place_[2] * plan_.key_run; }

  std::vector<PrimExpr> load_keys(const PrimExpr& pages, const KeyRange& seen) const {
    PrimExpr own = lane(pages, 0);
    for (int page = 1; page < plan_.pages; ++page)
      own = loop::select(loop::equal(key_place_[0], Dim(page)), lane(pages, page), own);
    const Dim page = clamped_page(own);
    const PrimExpr is_seen = builder_.let(contains({seen.begin - plan_.key_run + 1, seen.end}, first_key()));
    std::vector<PrimExpr> keys;
    for (int first = 0; first < plan_.depth; first += plan_.slices()) {
      const Dim k = key_place_[1] + first;
      keys.push_back(load_run(keys_, {page, kv_head_, k, key_place_[2] * plan_.key_run}, plan_.key_run,
                              loop::both(is_seen, loop::in_range(k, plan_.depth))));
    }
    return keys;
  }

  /// Values that the query does not see read as zeros, since they may hold anything.
  std::vector<PrimExpr> load_values(const PrimExpr& pages, const KeyRange& seen) const {
    std::vector<PrimExpr> values;
    for (int number = 0; number < plan_.pages; ++number) {
      const Dim page = clamped_page(lane(pages, number));
      for (int first = 0; first < kPagePositions; first += plan_.strands()) {
        const PrimExpr is_seen = contains(seen, number * kPagePositions + first + strand_);
        values.push_back(load_run(values_, {page, kv_head_, first + strand_, column_}, plan_.value_run,
                                  loop::both(has_strand(), is_seen)));
      }
    }
    return values;
  }

  PrimExpr has_strand() const { return loop::in_range(strand_, plan_.strands()); }

  PrimExpr load_run(const View& view, const Shape& index, int count, const PrimExpr& reads) const {
    return builder_.let(loop::load(view.pointer, run_at(view.at(index), count), builder_.let(reads)), "cached");
  }

  void multiply_keys(const std::vector<PrimExpr>& keys) const {
    std::vector<PrimExpr> products(plan_.heads, loop::literal({ElementType::f32, plan_.key_run}, 0));
    for (int number = 0; number < std::ssize(keys); ++number) {
      const Dim k = key_place_[1] + number * plan_.slices();
      const PrimExpr wide = widened(keys[number]);
      for (int head = 0; head < plan_.heads; ++head) {
        const PrimExpr query =
            builder_.let(loop::load(queries_, head * plan_.depth + k, loop::in_range(k, plan_.depth)));
        products[head] = builder_.let(loop::multiply_add(query, wide, products[head]));
      }
    }
    for (int head = 0; head < plan_.heads; ++head) {
      const Dim place = (head * plan_.slices() + key_place_[1]) * plan_.positions() + first_key();
      builder_.store(exchanged_, run_at(place, plan_.key_run), products[head]);
    }
  }

  /// A team looks after the softmax of each head. Spare teams repeat the last head, and store nothing.
  Dim head_of_team() const { return builder_.let_index(min(team_.number(), plan_.heads - 1), "head"); }

  void in_team_with_head(const loop::Builder::Body& body) const {
    builder_.branch(loop::in_range(team_.number(), plan_.heads), body);
  }

  void weigh(const RunningSoftmax& softmax, const Dim& round, const KeyRange& seen) {
    const Dim head = head_of_team();
    const int count = plan_.positions() / kWarpThreads;
    const Dim first = team_.member() * count;
    const PrimExpr products = builder_.mutable_variable(loop::literal({ElementType::f32, count}, 0), "products");
    in_team_with_head([&] {
      builder_.for_each("slice", plan_.slices(), [&](const Dim& slice) {
        const Dim place = (head * plan_.slices() + slice) * plan_.positions() + first;
        builder_.assign(products, products + loop::load(exchanged_, run_at(place, count)));
      });
    });
    std::vector<PrimExpr> scores(count);
    for (int i = 0; i < count; ++i) {
      // The last round may reach past the block table.
      const Dim key = first + i;
      const Dim start = min(round * plan_.positions(), access_.most_keys() - 1 - key);
      scores[i] = score_of(row_index(head), start, key, seen, lane(products, i));
    }
    const PrimExpr factor = advance(softmax, team_, scores);
    in_team_with_head([&] {
      builder_.store(weights_, run_at(head * plan_.positions() + first, count), as_vector(scores));
      builder_.store(row_numbers_, head, factor, loop::equal(team_.member(), Dim(0)));
    });
  }

  void add_values(const std::vector<PrimExpr>& values) const {
    builder_.branch(has_strand(), [&] {
      for (int head = 0; head < plan_.heads; ++head)
        builder_.assign(sums_[head], sums_[head] * builder_.let(loop::load(row_numbers_, Dim(head))));
      for (int number = 0; number < std::ssize(values); ++number) {
        const PrimExpr wide = widened(values[number]);
        for (int head = 0; head < plan_.heads; ++head) {
          const Dim place = head * plan_.positions() + number * plan_.strands() + strand_;
          builder_.assign(sums_[head],
                          loop::multiply_add(builder_.let(loop::load(weights_, place)), wide, sums_[head]));
        }
      }
    });
  }

  void deliver(const RunningSoftmax& softmax, const KeyRange& range) {
    const PrimExpr total = team_.reduce(graph::Reduction::sum, softmax.total);
    const auto sum_at = [&](const Dim& head, const Dim& strand, const Dim& column) {
      return (head * plan_.strands() + strand) * plan_.width + column;
    };
    // Other threads may still be reading the last round's factors.
    builder_.barrier();
    builder_.branch(loop::both(loop::in_range(team_.number(), plan_.heads), loop::equal(team_.member(), Dim(0))), [&] {
      builder_.store(row_numbers_, run_at(team_.number() * 2, 2), as_vector({softmax.highest, total}));
    });
    for (int head = 0; head < plan_.heads; ++head)
      builder_.store(exchanged_, run_at(sum_at(head, strand_, column_), plan_.value_run), sums_[head], has_strand());
    builder_.barrier();
    for_each_result([&](const Dim& head, const Dim& column) {
      const PrimExpr sum = builder_.mutable_variable(loop::real(0), "sum");
      builder_.for_each("strand", plan_.strands(), [&](const Dim& strand) {
        builder_.assign(sum, sum + loop::load(exchanged_, sum_at(head, strand, column)));
      });
      const PrimExpr numbers = builder_.let(loop::load(row_numbers_, run_at(head * 2, 2)));
      results_.deliver(part_, row_index(head), range, column, sum, lane(numbers, 0), lane(numbers, 1));
    });
  }

  const DecodingPlan& plan_;
  const AttentionParts& results_;
  const View& keys_;
  const View& values_;
  Dim query_;
  Dim first_head_;
  Dim kv_head_;
  Dim part_;
  Dim thread_;
  Team team_;
  Shape key_place_;  ///< This thread's page of a round, its slice of the depth, and its run of positions.
  Dim strand_;
  Dim column_;
  // Arrays of the block.
  PrimExpr queries_;
  PrimExpr exchanged_;  ///< Each slice's products during a round, and each strand's sums at the end.
  PrimExpr weights_;
  PrimExpr row_numbers_;  ///< Each head's factor during a round, and its highest score and total at the end.
  std::vector<PrimExpr> sums_;
};

}  // namespace

bool suits_decoding_attention(const AttentionAccess& access) {
  if (!access.block_table || !(access.depth() * access.width() * access.gqa_group()).is_constant()) return false;
  if (access.depth() == 0 || bytes_of_page(access) > kMostRoundBytes) return false;
  // With few strands, a thread would have too many loads of values in a round.
  constexpr int kFewestStrands = 4;
  const std::int64_t width = access.width().constant();
  return width / elements_in_load(access.values, width) * kFewestStrands <= kBlockThreads;
}

void generate_decoding_attention(const AttentionAccess& access) {
  Kernel& kernel = access.kernel();
  loop::Builder& builder = kernel.builder();
  const View keys = kernel.operand(access.keys, Kernel::Need::contiguous_rows);
  const View values = kernel.operand(access.values, Kernel::Need::contiguous_rows);
  const DecodingPlan plan(access);
  const AttentionParts results(access, plan);
  const Shape extents{access.queries.dim(2), access.queries.dim(1) / plan.heads, results.parts(), kBlockThreads, 1, 1};
  const auto body = [&](const Shape& position) {
    DecodingBlock(access, plan, results, keys, values, position, position[3]).generate();
  };
  const bool is_light = plan.heads == 1 && 2 * plan.pages * bytes_of_page(access) <= kMostRoundBytes;
  builder.launch(extents, body, {.resident_blocks = is_light ? 2 : 1});
  results.combine();
}

}  // namespace planish::kernels::gpu
