#include "ir/graph/language.h"

#include "compiler/kernels/gpu/generators.h"
#include "compiler/kernels/gpu/threads.h"
#include "ir/loop/convert.h"
#include "ir/loop/vector_math.h"

namespace planish::kernels::gpu {
namespace {

using graph::Reduction;
using graph::Value;
using loop::Expr;

Expr number(double value) { return loop::literal({DType::f32}, value); }

/// Keys or values: those of earlier runs, and after them this run's.
View append_to_cache(Kernel& kernel, Value fresh, const Dim& past) {
  loop::Builder& builder = kernel.builder();
  const Shape shape{past + fresh.dim(0), fresh.dim(1), fresh.dim(2)};
  View cache{kernel.state({DType::f32, {graph::kPagePositions, shape[1], shape[2]}}), 0, dense_strides(shape)};
  for_each_element(builder, fresh.shape(), [&](const Shape& index) {
    builder.store(cache.pointer, cache.at({past + index[0], index[1], index[2]}),
                  Evaluator(kernel, builder).read(fresh, index));
  });
  return cache;
}

Expr score_of(Kernel& kernel, const Shape& query, const Expr& key, const Dim& distance) {
  loop::Builder& builder = kernel.builder();
  const Value queries = kernel.anchor()->inputs[0];
  const ops::Attention how = ops::attention_of(*kernel.anchor());
  const Expr sum = builder.mutable_variable(number(0), "sum");
  builder.for_each("k", queries.dim(2), [&](const Dim& k) {
    builder.assign(sum, loop::multiply_add(Evaluator(kernel, builder).read(queries, {query[0], query[1], k}),
                                           loop::load(key, k), sum));
  });
  Expr score = sum * number(how.scale);
  if (how.score_limit > 0)
    score = number(how.score_limit) * loop::tanh(builder, builder.let(score / number(how.score_limit)));
  return how.slopes ? score - Evaluator(kernel, builder).read(how.slopes, {query[1]}) * loop::cast(distance, DType::f32)
                    : score;
}

}  // namespace

/// A block for each query and head. Its threads score a stretch of positions, one each, and then add up those values,
/// a column each, with an online softmax.
std::string generate_cached_attention(Kernel& kernel) {
  loop::Builder& builder = kernel.builder();
  const graph::Node& node = *kernel.anchor();
  const std::int64_t window = ops::attention_of(node).window;
  const Dim past = node.get<Shape>("past")[0];
  const View keys = append_to_cache(kernel, node.inputs[1], past);
  const View values = append_to_cache(kernel, node.inputs[2], past);
  const Shape& shape = node.types[0].shape;
  const Shape grid{shape[0], shape[1], ceil_div(shape[2], kBlockThreads)};
  builder.launch(product(grid), kBlockThreads, [&](const Dim& block, const Dim& thread) {
    const Shape place = split_block(builder, block, grid);
    const Dim head = builder.let_index(place[1] / (shape[1] / node.inputs[1].dim(1)), "head");
    const Dim column = place[2] * kBlockThreads + thread;
    const Dim end = builder.let_index(past + place[0] + 1, "end");
    const Dim begin = builder.let_index(window > 0 ? max(end - window, 0) : 0, "begin");
    Team team(builder, thread, kBlockThreads);
    const Expr weights = builder.array(DType::f32, kBlockThreads, loop::Array::Scope::block);
    const Expr lowest = identity_of(Reduction::max, {DType::f32});
    const Expr highest = builder.mutable_variable(lowest, "highest");
    const Expr total = builder.mutable_variable(number(0), "total");
    const Expr sum = builder.mutable_variable(number(0), "sum");
    builder.for_each("stretch", ceil_div(end - begin, kBlockThreads), [&](const Dim& stretch) {
      const Dim first = builder.let_index(begin + stretch * kBlockThreads, "first");
      const Expr score = builder.mutable_variable(lowest, "score");
      if_below(builder, first + thread, end, [&](const Dim& seen) {
        builder.assign(score, score_of(kernel, place, builder.let(keys.address({seen, head, 0})), end - 1 - seen));
      });
      const Expr higher = builder.let(loop::maximum(highest, team.reduce(Reduction::max, score)));
      const Expr shrinking = builder.let(loop::exp(builder, highest - higher));
      const Expr weight = builder.let(loop::exp(builder, score - higher));
      builder.assign(highest, higher);
      // The barriers of the next sum publish it.
      builder.store(weights, thread, weight);
      builder.assign(total, loop::multiply_add(total, shrinking, team.reduce(Reduction::sum, weight)));
      builder.assign(sum, sum * shrinking);
      if_below(builder, column, shape[2], [&](const Dim& own) {
        builder.for_each("seen", min(end - first, kBlockThreads), [&](const Dim& seen) {
          const Expr value = loop::load(values.pointer, values.at({first + seen, head, own}));
          builder.assign(sum, loop::multiply_add(loop::load(weights, seen), value, sum));
        });
      });
    });
    if_below(builder, column, shape[2], [&](const Dim& own) {
      Evaluator(kernel, builder).finish_anchor({place[0], place[1], own}, builder.let(sum / total), {});
    });
  });
  return "a block a query";
}

}  // namespace planish::kernels::gpu
