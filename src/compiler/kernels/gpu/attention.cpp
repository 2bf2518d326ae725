// Chooses the attention kernel of a GPU, and has the one that takes heads of any size.
#include "compiler/kernels/gpu/attention.h"

#include <cmath>

#include "compiler/kernels/gpu/generators.h"

namespace planish::kernels::gpu {
namespace {

using loop::PrimExpr;

/// Up to so many queries for each sequence, a paged KV cache is read once for each query.
constexpr Knob<int> kDecodedQueriesKnob{"decoded_queries"};

/// A block takes one row through its keys. Each thread scores a key, and then adds up some columns of the values.
class GeneralAttention : AttentionWriter {
 public:
  GeneralAttention(const AttentionAccess& access, const Shape& place, const Dim& thread, PrimExpr sums)
      : AttentionWriter(access),
        kv_head_(place[1]),
        team_(kernel_, thread, kBlockThreads),
        index_(access.index_of(place[0], kv_head_, place[2])),
        sequence_(access.sequence_of(place[0], index_[2])),
        stored_(access.keys_of(sequence_)),
        range_(access.range_of(place[0], index_[2], stored_.end - stored_.begin)),
        weights_(shared_floats(kBlockThreads)),
        sums_(std::move(sums)) {}

  void generate() {
    const RunningSoftmax softmax = start_softmax();
    team_.for_each(access_.width(), [&](const Dim& column) { builder_.store(sums_, sum_at(column), loop::real(0)); });
    builder_.for_each("keys", ceil_div(range_.end - range_.begin, kBlockThreads), [&](const Dim& number) {
      const Dim first = builder_.let_index(range_.begin + number * kBlockThreads, "first");
      const Dim count = within(range_, first, kBlockThreads).end;
      std::vector scores{builder_.mutable_variable(loop::real(-INFINITY), "score")};
      if_below(builder_, team_.member(), count, [&](const Dim& key) {
        builder_.assign(scores[0], access_.modified(index_, first + key, {}, product_with(first + key)));
      });
      const PrimExpr factor = advance(softmax, team_, scores);
      builder_.store(weights_, team_.member(), scores[0]);
      builder_.barrier();
      add_values(first, count, factor);
      builder_.barrier();
    });
    const PrimExpr total = team_.reduce(graph::Reduction::sum, softmax.total);
    const PrimExpr divisor = access_.divisor(index_[1], range_, softmax.highest, total);
    team_.for_each(access_.width(), [&](const Dim& column) {
      const PrimExpr result = builder_.let(loop::load(sums_, sum_at(column)) / divisor);
      Evaluator(kernel_).finish_anchor(joined(index_, {column}), result, {});
    });
  }

 private:
  Dim sum_at(const Dim& column) const {
    return dot(joined(index_, {column}), dense_strides(kernel_.anchor()->types[0].shape));
  }

  PrimExpr product_with(const Dim& position) const {
    const Shape located = locate(sequence_, stored_, position);
    const PrimExpr sum = builder_.mutable_variable(loop::real(0), "product");
    builder_.for_each("k", access_.depth(), [&](const Dim& k) {
      Shape index{located[0], kv_head_, located[1], k};
      if (access_.block_table) std::swap(index[2], index[3]);
      const PrimExpr key = widened(read_parts(access_.past_keys, access_.keys, index));
      builder_.assign(sum, loop::multiply_add(Evaluator(kernel_).read(access_.queries, joined(index_, {k})), key, sum));
    });
    return sum;
  }

  void add_values(const Dim& first, const Dim& count, const PrimExpr& factor) const {
    team_.for_each(access_.width(), [&](const Dim& column) {
      const PrimExpr sum = builder_.mutable_variable(loop::load(sums_, sum_at(column)) * factor, "sum");
      builder_.for_each("key", count, [&](const Dim& key) {
        const Shape located = locate(sequence_, stored_, first + key);
        const PrimExpr value =
            widened(read_parts(access_.past_values, access_.values, {located[0], kv_head_, located[1], column}));
        builder_.assign(sum, loop::multiply_add(loop::load(weights_, key), value, sum));
      });
      builder_.store(sums_, sum_at(column), sum);
    });
  }

  Dim kv_head_;
  Team team_;
  Shape index_;
  Dim sequence_;
  KeyRange stored_;  ///< Where the sequence's keys lie.
  KeyRange range_;   ///< The positions that the row sees.
  PrimExpr weights_;
  PrimExpr sums_;  ///< In the device's memory, since a row may have any width.
};

std::string generate_general_attention(const AttentionAccess& access) {
  loop::Builder& builder = access.kernel().builder();
  const PrimExpr sums = access.kernel().scratch(access.kernel().anchor()->types[0]);
  const Shape grid{access.queries.dim(0), access.kv_heads(), builder.let_index(access.rows())};
  builder.launch(product(grid), kBlockThreads, [&](const Dim& block, const Dim& thread) {
    GeneralAttention(access, split_block(builder, block, grid), thread, sums).generate();
  });
  return "a block a row";
}

}  // namespace

std::string generate_attention(Kernel& kernel) {
  const AttentionAccess access(kernel);
  const bool suits_tiles = suits_tiled_attention(access);
  if (!suits_decoding_attention(access))
    return "attention, " + (suits_tiles ? generate_tiled_attention(access) : generate_general_attention(access));
  std::string algorithm = "attention, split over positions";
  if (!suits_tiles) {
    generate_decoding_attention(access);
    return algorithm;
  }
  const int most = kernel.choose(kDecodedQueriesKnob, 8, {2, 32});
  const PrimExpr are_few = loop::less(access.queries.dim(2), most * access.sequence_count() + 1);
  kernel.builder().branch(
      are_few, [&] { generate_decoding_attention(access); },
      [&] { algorithm += " or " + generate_tiled_attention(access); });
  return algorithm;
}

}  // namespace planish::kernels::gpu
