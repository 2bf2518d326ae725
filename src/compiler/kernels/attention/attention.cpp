// Attention on a CPU: how its rows are shared out among threads.
//
// Many queries of a sequence (prefill, encoders) go in blocks of rows. A single query (decoding) has too few rows for
// that, so its keys are cut into segments, as in split-K, and it reads its KV cache once, where it lies. Over
// pages, blocks of rows take the same segments in turn, so a query's bits do not depend on the queries beside it.
#include "compiler/kernels/attention/online_softmax.h"
#include "compiler/kernels/attention/query_block.h"
#include "compiler/kernels/attention/query_panels.h"
#include "compiler/kernels/attention/word_operands.h"
#include "compiler/kernels/generators.h"

namespace planish::kernels {
namespace {

using loop::PrimExpr;

constexpr int kTallestMicrokernel = 6;
/// A block of packed keys is long enough to hide the work on its accumulators, and its panels stay in L1.
constexpr std::int64_t kPackedBlock = 256;
/// Up to this many queries, taking each alone is faster than packing dense keys for them.
constexpr std::int64_t kFewQueries = 4;

class AttentionGenerator : KernelWriter {
 public:
  explicit AttentionGenerator(Kernel& kernel)
      : KernelWriter(kernel),
        access_(kernel),
        queries_(kernel.operand(access_.queries, Kernel::Need::any_strides)),
        group_(access_.gqa_group()),
        count_(access_.queries.dim(2)),
        has_query_panels_(suits_query_panels(access_)) {
    if (has_query_panels_) return;
    const bool has_many_keys = access_.block_table || kernel.typical(access_.most_keys()) > 2 * kPackedBlock;
    block_rows_ = kernel.choose(kQueryBlockKnob, has_many_keys ? 48 : 24, {24, 48, 96, 12});
  }

  std::string generate() {
    if (access_.is_dense()) {
      over_dense_keys();
    } else {
      over_sequences();
    }
    const char* layout = access_.is_dense() ? "dense" : (access_.block_table ? "paged" : "ragged");
    std::string algorithm = fmt::format("attention, {} keys in {}", layout, name_of(access_.keys.dtype()));
    if (!has_query_panels_) return algorithm;
    algorithm += ", queries in lanes";
    if (rounds_to_bf16(access_)) algorithm += kRoundsToBf16;
    if (rounds_to_words(access_)) algorithm += fmt::format(", rounded to {}", kInWords);
    return algorithm;
  }

 private:
  /// Gives the batch and the query of a single query.
  using QueryOf = std::function<Shape(const Dim& number)>;
  /// Gives the first row of a block, and the one after its last.
  using RowsOf = std::function<std::pair<Dim, Dim>(const Dim& block)>;

  Dim block_length(std::int64_t usual) const {
    return divides_weights_first(access_) ? max(access_.most_keys(), 1) : usual;
  }

  void over_dense_keys() {
    const Dim& batch = access_.queries.dim(0);
    const KeysInPlace in_place(access_, round_up(block_length(graph::kPagePositions), graph::kPagePositions));
    const auto few = [&] {
      attend_single_queries(in_place, batch * count_, batch * min(count_, kFewQueries),
                            [&](const Dim& number) { return split_number(builder_, number, {batch, count_}); });
    };
    const auto many = [&] {
      if (has_query_panels_) {
        attend_query_panels(access_, queries_);
        return;
      }
      const PackedKeys packed(access_, block_length(kPackedBlock), kTallestMicrokernel);
      const Dim blocks = builder_.let_index(ceil_div(access_.rows(), block_rows_), "blocks");
      attend_blocks(packed, batch, blocks, [&](const Dim& block) -> std::pair<Dim, Dim> {
        return {block * block_rows_, min((block + 1) * block_rows_, access_.rows())};
      });
    };
    builder_.branch(in_place.is_contiguous() ? loop::less(count_, Dim(kFewQueries + 1)) : loop::boolean(false), few,
                    many);
  }

  /// Lists the blocks of rows and the single queries of each stretch of queries that have one sequence.
  void over_sequences() {
    const Dim most_singles = access_.block_table ? min(count_, access_.sequence_count()) : 0;
    const PrimExpr singles = kernel_.scratch(most_singles + 1, 0, ElementType::i64);
    const PrimExpr blocks = kernel_.scratch(2 * (access_.rows() / block_rows_ + count_), 0, ElementType::i64);
    const PrimExpr single_count = builder_.mutable_variable(Dim(0), "singles");
    const PrimExpr block_count = builder_.mutable_variable(Dim(0), "blocks");
    const PrimExpr start = builder_.mutable_variable(Dim(0), "start");
    builder_.for_each("query", count_, [&](const Dim& query) {
      const Dim sequence = access_.sequence_of(0, query);
      const Dim next = access_.sequence_of(0, min(query + 1, count_ - 1));
      builder_.branch(loop::holds(Condition::at_most(count_, query + 1) || !Condition::equal(sequence, next)), [&] {
        const Dim first = as_index(builder_, start);
        const auto add_single = [&] {
          builder_.store(singles, single_count, query);
          builder_.assign(single_count, single_count + Dim(1));
        };
        const auto add_blocks = [&] {
          builder_.for_each("block", ceil_div((query + 1 - first) * group_, block_rows_), [&](const Dim& block) {
            const Dim row = first * group_ + block * block_rows_;
            builder_.store(blocks, block_count * Dim(2), row);
            builder_.store(blocks, block_count * Dim(2) + Dim(1), min(row + block_rows_, (query + 1) * group_));
            builder_.assign(block_count, block_count + Dim(1));
          });
        };
        builder_.branch(loop::both(loop::equal(first, query), loop::less(single_count, most_singles)), add_single,
                        add_blocks);
        builder_.assign(start, query + 1);
      });
    });
    const auto listed_rows = [&](const Dim& block) -> std::pair<Dim, Dim> {
      return {as_index(builder_, loop::load(blocks, 2 * block)), as_index(builder_, loop::load(blocks, 2 * block + 1))};
    };
    if (access_.key_starts) {
      const PackedKeys packed(access_, block_length(kPackedBlock), kTallestMicrokernel);
      attend_blocks(packed, 1, as_index(builder_, block_count), listed_rows);
      return;
    }
    const PagedKeys pages(access_);
    attend_blocks(pages, 1, as_index(builder_, block_count), listed_rows);
    attend_single_queries(pages, as_index(builder_, single_count), most_singles,
                          [&](const Dim& number) { return Shape{0, as_index(builder_, loop::load(singles, number))}; });
  }

  /// `blocks` counts the blocks of rows in each entry of the batch.
  void attend_blocks(const KeySource& source, const Dim& batch, const Dim& blocks, const RowsOf& rows_of) {
    const Shape tasks{batch, access_.kv_heads(), blocks};
    builder_.for_threads("task", product(tasks), [&](const Dim& number, const Dim& worker) {
      const Shape task = split_number(builder_, number, tasks);
      const auto [first, end] = rows_of(builder_.let_index(task[2], "block"));
      const QueryRows rows{.batch = task[0],
                           .kv_head = task[1],
                           .first = builder_.let_index(first, "first"),
                           .count = builder_.let_index(end - first, "rows"),
                           .most = block_rows_,
                           .height = pairs_words(access_) ? kPairedWordRows : kTallestMicrokernel,
                           .is_one_query = false};
      const PrimExpr accumulators = kernel_.scratch(block_rows_ * RowAccumulators::pitch(access_), worker);
      const QueryBlock block(access_, source, queries_, rows, accumulators, worker);
      if (access_.block_table) {
        block.attend_in_segments(source.blocks_of(block.seen()),
                                 kernel_.scratch(block_rows_ * RowAccumulators::pitch(access_), worker));
      } else {
        block.attend(source.blocks_of(block.seen()));
      }
      block.finish();
    });
  }

  /// `most` is a bound on `count` that is known before the run.
  void attend_single_queries(const KeySource& source, const Dim& count, const Dim& most, const QueryOf& query_of) {
    const std::int64_t members = group_.is_constant() ? group_.constant() : 1;
    const auto height = static_cast<int>(even_share(members, kTallestMicrokernel));
    const Dim padded_group = round_up(group_, height);
    const Dim task_floats = round_up(padded_group * RowAccumulators::pitch(access_), kCacheLineBytes / 4);
    const Dim most_segments =
        segments_of(access_.block_table ? KeyRange{0, access_.block_table.dim(1)}
                                        : KeyRange{0, access_.most_keys() / source.block_length() + 2})
            .end;
    const PrimExpr partial = kernel_.scratch(most * access_.kv_heads() * most_segments * task_floats);

    // The heads of a page lie side by side, so a thread that takes them in turn reads one stretch of memory.
    const Shape tasks{count, builder_.let_index(most_segments, "segments"), access_.kv_heads()};
    builder_.for_threads("task", product(tasks), [&](const Dim& number, const Dim& worker) {
      const Shape task = split_number(builder_, number, tasks);
      const Shape query = query_of(task[0]);
      const KeyRange all = source.blocks_of(access_.range_of(query[0], query[1], access_.most_keys()));
      const KeyRange segments = segments_of(all);
      const Dim segment = builder_.let_index(segments.begin + task[1], "segment");
      builder_.branch(loop::less(segment, segments.end), [&] {
        const QueryRows rows{query[0], task[2], query[1] * group_, group_, padded_group, height, true};
        const QueryBlock block(access_, source, queries_, rows,
                               builder_.let(loop::address(partial, number * task_floats)), worker);
        const KeyRange own = blocks_in_segment(segment, all);
        block.attend({builder_.let_index(own.begin, "block"), builder_.let_index(own.end, "block")});
      });
    });

    builder_.for_threads("query", count, [&](const Dim& number, const Dim& /*worker*/) {
      const Shape query = query_of(number);
      const KeyRange range = access_.range_of(query[0], query[1], access_.most_keys());
      const auto [first, end] = segments_of(source.blocks_of(range));
      const Dim segments = builder_.let_index(end - first, "segments");
      builder_.for_each_index("head", {access_.kv_heads(), group_}, [&](const Shape& head) {
        const auto row_in = [&](const Dim& segment) {
          const Dim task = dot({number, segment, head[0]}, dense_strides(tasks));
          return RowAccumulators(access_, loop::address(partial, task * task_floats), head[1]);
        };
        const RowAccumulators row = row_in(0);
        builder_.for_range("segment", 1, segments, [&](const Dim& segment) { row.merge(row_in(segment)); });
        row.finish({query[0], head[0] * group_ + head[1], query[1]}, range);
      });
    });
  }

  AttentionAccess access_;
  View queries_;
  Dim group_;
  Dim count_;  ///< Of queries.
  bool has_query_panels_;
  std::int64_t block_rows_ = 0;
};

}  // namespace

std::string generate_attention(Kernel& kernel) { return AttentionGenerator(kernel).generate(); }

}  // namespace planish::kernels
