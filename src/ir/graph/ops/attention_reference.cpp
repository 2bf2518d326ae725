#include <cmath>
#include <numeric>

#include "ir/graph/attention.h"
#include "ir/graph/interpreter.h"
#include "ir/graph/reference.h"

namespace planish::ops {

using namespace graph;

HostTensor scaled_codes(const HostTensor& codes, const HostTensor& scales, std::int64_t axis) {
  const std::int64_t matrix = codes.shape()[2] * codes.shape()[3];
  const std::int64_t pitch = axis == 2 ? codes.shape()[3] : 1;
  const HostTensor factors = in_f64(scales);
  std::int64_t next = 0;
  const auto scaled = [&](double code) {
    const std::int64_t i = next++;
    return code * factors.values<double>()[i / matrix * kPagePositions + i / pitch % kPagePositions];
  };
  return mapped(scaled, convert(codes, ElementType::f64));
}

/// One query of one head.
struct AttentionReference::QueryRow {
  std::int64_t number;  ///< Counted over batch, heads and queries.
  std::int64_t head;
  std::int64_t kv_head;
  std::int64_t sequence;
  std::int64_t first_key;  ///< Of its sequence, among ragged keys.
  std::int64_t begin;
  std::int64_t end;
};

AttentionReference::AttentionReference(const ReferenceCall& call)
    : call_(call), operands_(attention_operands(call.node)), shape_(evaluate(operands_.scores_shape(), call.sizes)) {
  for (std::size_t i = 0; i < first_capture(call.node); ++i) {
    const Value input = call.node.inputs[i];
    tensors_.emplace(input, convert(call.inputs[i], is_float(input.dtype()) ? ElementType::f64 : ElementType::i64));
  }
  if (!operands_.key_scales) return;
  tensors_.at(operands_.keys) = scaled_codes(tensor(operands_.keys), tensor(operands_.key_scales), 3);
  tensors_.at(operands_.values) = scaled_codes(tensor(operands_.values), tensor(operands_.value_scales), 2);
}

AttentionReference AttentionReference::of_magnitudes() const {
  AttentionReference result = *this;
  for (auto& [operand, given] : result.tensors_) {
    if (given.dtype() == ElementType::f64) given = absolute(given);
  }
  return result;
}

const HostTensor& AttentionReference::tensor(Value operand) const { return tensors_.at(operand); }

std::int64_t AttentionReference::integer(Value operand, const Extents& index, std::int64_t low,
                                         std::int64_t high) const {
  const HostTensor& numbers = tensor(operand);
  std::int64_t place = 0;
  for (std::size_t axis = 0; axis < index.size(); ++axis)
    place = place * numbers.shape()[axis] + (numbers.shape()[axis] == 1 ? 0 : index[axis]);
  return std::clamp(numbers.values<std::int64_t>()[place], low, high);
}

void AttentionReference::for_each_row(const std::function<void(const QueryRow&)>& visit) const {
  const std::int64_t group = operands_.gqa_group().evaluate(call_.sizes);
  std::int64_t number = 0;
  for_each_index({shape_[0], shape_[1], shape_[2]}, [&](const Extents& index) {
    const auto [batch, head, query] = std::tie(index[0], index[1], index[2]);
    QueryRow row{number++, head, head / group, batch, 0, 0, shape_[3]};
    if (operands_.block_table)
      row.sequence = integer(operands_.sequences, {query}, 0, tensor(operands_.block_table).shape()[0] - 1);
    if (operands_.key_starts) {
      const std::int64_t sequence = integer(operands_.sequences, {query}, 0, tensor(operands_.key_starts).size() - 2);
      row.first_key = integer(operands_.key_starts, {sequence}, 0, shape_[3]);
      row.end = integer(operands_.key_starts, {sequence + 1}, row.first_key, shape_[3]) - row.first_key;
    }
    if (operands_.begin) row.begin = integer(operands_.begin, {batch, query}, 0, row.end);
    if (operands_.end) row.end = integer(operands_.end, {batch, query}, row.begin, row.end);
    visit(row);
  });
}

const double* AttentionReference::find(const QueryRow& row, std::int64_t position, Value past, Value rest,
                                       std::int64_t pitch) const {
  const std::int64_t past_length = past ? tensor(past).shape()[2] : 0;
  const HostTensor& part = tensor(position < past_length ? past : rest);
  const Extents& shape = part.shape();
  std::int64_t outer = row.sequence;
  std::int64_t slot = row.first_key + position - (position < past_length ? 0 : past_length);
  if (operands_.block_table) {
    outer = integer(operands_.block_table, {row.sequence, position / kPagePositions}, 0, shape[0] - 1);
    slot = position % kPagePositions;
  }
  return part.values<double>().data() + (outer * shape[1] + row.kv_head) * shape[2] * shape[3] + slot * pitch;
}

HostTensor AttentionReference::products() const {
  HostTensor result = filled_with_identity<double>(Reduction::sum, ElementType::f64, shape_);
  const std::span<double> out = result.mutable_values<double>();
  const HostTensor& queries = tensor(operands_.queries);
  const std::int64_t depth = queries.shape()[3];
  const std::int64_t stride = operands_.block_table ? kPagePositions : 1;
  for_each_row([&](const QueryRow& row) {
    const double* query = queries.values<double>().data() + row.number * depth;
    for (std::int64_t position = row.begin; position < row.end; ++position) {
      const double* key = find(row, position, operands_.past_keys, operands_.keys, stride == 1 ? depth : 1);
      double sum = 0;
      for (std::int64_t k = 0; k < depth; ++k) sum += query[k] * key[k * stride];
      out[row.number * shape_[3] + position] = sum;
    }
  });
  return result;
}

HostTensor AttentionReference::modified(const HostTensor& products) const {
  std::vector<HostTensor> inputs{convert(products, ElementType::f32)};
  inputs.insert(inputs.end(), call_.inputs.begin() + first_capture(call_.node), call_.inputs.end());
  return convert(interpret_region(*call_.node.regions[0], inputs, call_.sizes)[0], ElementType::f64);
}

HostTensor AttentionReference::softmax(const HostTensor& scores) const {
  HostTensor result = filled_with_identity<double>(Reduction::sum, ElementType::f64, shape_);
  const std::span<double> out = result.mutable_values<double>();
  for_each_row([&](const QueryRow& row) {
    const auto seen = scores.values<double>().subspan(row.number * shape_[3] + row.begin, row.end - row.begin);
    const auto weights = out.subspan(row.number * shape_[3] + row.begin, seen.size());
    const double sink = operands_.sinks ? tensor(operands_.sinks).values<double>()[row.head] : -INFINITY;
    const double peak = std::accumulate(seen.begin(), seen.end(), sink, greater_of<double>);
    if (operands_.undefined_rows == UndefinedRows::zero && !std::isfinite(peak)) return;
    if (operands_.undefined_rows == UndefinedRows::zero_if_masked && peak == -INFINITY) return;
    std::ranges::transform(seen, weights.begin(), [&](double score) { return std::exp(score - peak); });
    const double total = std::accumulate(weights.begin(), weights.end(), std::exp(sink - peak));
    for (double& weight : weights) weight /= total;
  });
  return result;
}

HostTensor AttentionReference::weighted_values(const HostTensor& weights) const {
  HostTensor result = filled_with_identity<double>(Reduction::sum, ElementType::f64, call_.shape());
  double* out = result.mutable_values<double>().data();
  const std::int64_t width = result.shape()[3];
  const std::span<const double> factors = weights.values<double>();
  for_each_row([&](const QueryRow& row) {
    for (std::int64_t position = row.begin; position < row.end; ++position) {
      const double* value = find(row, position, operands_.past_values, operands_.values, width);
      add_scaled_row(out + row.number * width, factors[row.number * shape_[3] + position], value, width);
    }
  });
  return result;
}

}  // namespace planish::ops
