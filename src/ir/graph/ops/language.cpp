#include "ir/graph/language.h"

#include <numeric>

#include "base/error.h"
#include "ir/graph/reference.h"

namespace planish::ops {

using namespace graph;

namespace {

std::vector<Tensor> attention_reference(const ReferenceCall& call) {
  const Attention how = attention_of(call.node);
  std::vector<Tensor> inputs;
  inputs.reserve(call.inputs.size());
  for (const Tensor& input : call.inputs) inputs.push_back(convert(input, DType::f64));
  const std::int64_t heads = inputs[0].shape()[1];
  const auto vector_of = [&](int operand, std::int64_t position, std::int64_t head) {
    const Extents& shape = inputs[operand].shape();
    return inputs[operand].values<double>().subspan((position * shape[1] + head * shape[1] / heads) * shape[2],
                                                    shape[2]);
  };
  Tensor result = filled_with_identity<double>(Reduction::sum, DType::f64, call.shape());
  const std::int64_t width = result.shape()[2];
  for_each_index({result.shape()[0], heads}, [&](const Extents& index) {
    const auto [position, head] = std::pair(index[0], index[1]);
    const std::int64_t first = how.window > 0 ? std::max<std::int64_t>(position + 1 - how.window, 0) : 0;
    const std::span<const double> query = vector_of(0, position, head);
    std::vector<double> scores;
    for (std::int64_t seen = first; seen <= position; ++seen) {
      double score = how.scale * std::inner_product(query.begin(), query.end(), vector_of(1, seen, head).data(), 0.0);
      if (how.score_limit > 0) score = how.score_limit * std::tanh(score / how.score_limit);
      scores.push_back(score -
                       (how.slopes ? inputs[3].values<double>()[head] * static_cast<double>(position - seen) : 0));
    }
    const double highest = std::ranges::max(scores);
    for (double& score : scores) score = std::exp(score - highest);
    const double total = std::accumulate(scores.begin(), scores.end(), 0.0);
    for (std::int64_t seen = first; seen <= position; ++seen) {
      add_scaled_row(&result.mutable_values<double>()[(position * heads + head) * width], scores[seen - first] / total,
                     vector_of(2, seen, head).data(), width);
    }
  });
  return {result};
}

std::vector<TensorType> attention_type(const Node& node) {
  const Value queries = node.inputs[0];
  const Value keys = node.inputs[1];
  const Value values = node.inputs[2];
  for (const Value input : {queries, keys, values}) {
    PLANISH_CHECK(input.dtype() == DType::f32 && input.rank() == 3 && input.dim(0) == queries.dim(0));
    PLANISH_CHECK(product(input.shape(), 1).is_constant() && product(input.shape(), 1) != 0);
  }
  PLANISH_CHECK(keys.dim(1) == values.dim(1) && queries.dim(1) % keys.dim(1) == 0 && queries.dim(2) == keys.dim(2));
  return {{DType::f32, {queries.dim(0), queries.dim(1), values.dim(2)}}};
}

}  // namespace

const OpDef kCachedAttention{.name = "cached_attention",
                             .kind = OpKind::contraction,
                             .earliest_stage = Stage::run,
                             .infer = attention_type,
                             .reference = attention_reference};

Value cached_attention(Value queries, Value keys, Value values, const Attention& attention) {
  sequence_rows(queries.graph(), queries.dim(0));
  queries.graph().declare_size(size_name_of(StatePool::pages), 1);
  std::vector<Value> inputs{queries, keys, values};
  if (attention.slopes) inputs.push_back(attention.slopes);
  const auto number = [](double value) { return Tensor::of<double>(DType::f64, {}, {value}); };
  const Attributes attributes{{"scale", number(attention.scale)},
                              {"score_limit", number(attention.score_limit)},
                              {"span", attention.window},
                              {"cache", attention.cache},
                              {"past", Shape{past_length(queries.graph())}}};
  return queries.graph().add({&kCachedAttention, inputs, attributes}).output();
}

Attention attention_of(const Node& node) {
  const auto number = [&](const char* name) { return node.get<Tensor>(name).values<double>()[0]; };
  return {number("scale"), number("score_limit"), node.get<std::int64_t>("span"),
          node.inputs.size() > 3 ? node.inputs[3] : Value(), node.get<DType>("cache")};
}

}  // namespace planish::ops
