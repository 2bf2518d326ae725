#include "ir/graph/stored_weights.h"

#include <numeric>

#include "base/convert.h"
#include "base/error.h"
#include "base/quantization.h"
#include "io/quant/affine.h"
#include "io/quant/quant.h"
#include "io/tensors/conversion.h"
#include "ir/graph/reference.h"

namespace planish::ops {

using namespace graph;

namespace {

/// Marks the nodes that read StoredWeights. The value says whether kernels may round.
constexpr AttributeKey<bool> kMayRoundAttr{"may_round"};
constexpr AttributeKey<bool> kFearsOutliersAttr{"fears_outliers"};

// The fields of AffineMatrix.
constexpr AttributeKey<std::int64_t> kDepthAttr{"depth"};
constexpr AttributeKey<std::int64_t> kCodeBitsAttr{"bits"};
constexpr AttributeKey<std::int64_t> kGroupSizeAttr{"group"};
constexpr AttributeKey<std::int64_t> kCodesPerByteAttr{"per_byte"};
/// Marks a node whose third operand holds offsets, and not zero points.
constexpr AttributeKey<bool> kHasOffsetsAttr{"offsets"};
/// Stored recipes without this mark expect groups with offsets to be cut into pieces of kShortOffsetGroup.
constexpr AttributeKey<bool> kHasLongGroupsAttr{"long_groups"};
constexpr int kShortOffsetGroup = 64;

Value add_reader(const OpDef& op, std::vector<Value> inputs, const StoredWeights& weights) {
  if (weights.experts) inputs.push_back(weights.experts);
  const bool may_round = is_quantized(weights.matrix.dtype()) && !weights.is_exact;
  Attributes attributes{{kMayRoundAttr, may_round}};
  if (may_round && weights.fears_outliers) attributes.set(kFearsOutliersAttr, true);
  return weights.matrix.graph().add({&op, std::move(inputs), attributes}).output();
}

/// The type of a result that has `length` numbers for each index of `rows`.
std::vector<TensorType> checked_rows(const Node& node, Shape rows, const Dim& length) {
  const StoredWeights weights = stored_weights_of(node);
  const Value matrix = weights.matrix;
  PLANISH_CHECK(matrix.rank() == (weights.experts ? 3 : 2) && matrix.stage() != ValueStage::run);
  PLANISH_CHECK(product(matrix.shape()) != 0);
  PLANISH_CHECK(!weights.experts ||
                (weights.experts.dtype() == ElementType::i64 && node.graph->are_equal(weights.experts.shape(), rows)));
  rows.push_back(length);
  return {{ElementType::f32, rows}};
}

/// The expert of each of the result's `count` rows.
std::vector<std::int64_t> chosen_experts(const ReferenceCall& call, const HostTensor& weights, std::int64_t count) {
  std::vector<std::int64_t> experts(count);
  for (std::int64_t row = 0; weights.rank() == 3 && row < count; ++row)
    experts[row] = std::clamp<std::int64_t>(call.inputs[2].values<std::int64_t>()[row], 0, weights.shape()[0] - 1);
  return experts;
}

/// One row in f64. The references work a row at a time, since a whole matrix in f64 may not fit in memory.
HostTensor stored_row(const HostTensor& weights, std::int64_t expert, std::int64_t row) {
  const Extents shape{weights.shape().back()};
  const std::size_t bytes = byte_size(weights.dtype(), shape);
  const std::int64_t number = expert * weights.shape()[weights.rank() - 2] + row;
  return in_f64({weights.dtype(), shape, weights.buffer().slice(number * bytes, bytes)});
}

std::vector<HostTensor> gather_reference(const ReferenceCall& call) {
  const HostTensor& weights = call.inputs[0];
  const std::span<const std::int64_t> positions = call.inputs[1].values<std::int64_t>();
  const std::vector<std::int64_t> experts = chosen_experts(call, weights, std::ssize(positions));
  const std::int64_t last = weights.shape()[weights.rank() - 2] - 1;
  HostTensor result(ElementType::f64, call.shape());
  double* next = result.mutable_values<double>().data();
  for (std::size_t i = 0; i < positions.size(); ++i) {
    const HostTensor row = stored_row(weights, experts[i], std::clamp<std::int64_t>(positions[i], 0, last));
    next = std::ranges::copy(row.values<double>(), next).out;
  }
  return {result};
}

std::vector<TensorType> infer_joined_blocks(const Node& node) {
  const Dim rows = node.inputs[0].dim(0);
  const std::int64_t depth = node.get(kDepthAttr);
  const std::int64_t groups = ceil_div(depth, node.get(kGroupSizeAttr));
  const auto check_part = [&](Value part, std::int64_t count) {
    std::int64_t length = is_float(part.dtype()) ? count : ceil_div(count, node.get(kCodesPerByteAttr));
    if (part.dtype() == ElementType::u32) length = ceil_div(count * node.get(kCodeBitsAttr), 32);
    PLANISH_CHECK(part.stage() != ValueStage::run && part.rank() == 2 && part.dim(0) == rows);
    PLANISH_CHECK(part.dim(1).constant() >= length);
  };
  check_part(node.inputs[0], depth);
  check_part(node.inputs[1], groups);
  ZeroPoint zero_point = ZeroPoint::fixed;
  if (node.inputs.size() > 2) {
    check_part(node.inputs[2], groups);
    zero_point = is_float(node.inputs[2].dtype()) ? ZeroPoint::real : ZeroPoint::integer;
    PLANISH_CHECK(node.inputs[2].dtype() == node.inputs[zero_point == ZeroPoint::real ? 1 : 0].dtype());
  }
  const bool has_offsets = node.has(kHasOffsetsAttr);
  if (has_offsets) {
    PLANISH_CHECK(zero_point == ZeroPoint::real && node.inputs[0].dtype() == ElementType::u32);
    zero_point = ZeroPoint::offset;
  }
  // A group that is longer than any type's repeats its scale.
  const int longest = has_offsets && !node.has(kHasLongGroupsAttr) ? kShortOffsetGroup : kLongestBlock;
  const auto group = static_cast<int>(std::gcd(node.get(kGroupSizeAttr), longest));
  const ElementType dtype =
      affine_type(static_cast<int>(node.get(kCodeBitsAttr)), group, node.inputs[1].dtype(), zero_point);
  return {{dtype, {rows, round_up(depth, info(dtype).block_length)}}};
}

std::vector<HostTensor> joined_blocks_reference(const ReferenceCall& call) {
  const Node& node = call.node;
  std::vector<HostTensor> parts = call.inputs;
  for (std::size_t i = 0; i < parts.size(); ++i) parts[i] = convert(parts[i], node.inputs[i].dtype());
  return {
      io::join_blocks(call.dtype(), {parts[0], parts[1], parts.size() > 2 ? &parts[2] : nullptr, node.get(kDepthAttr),
                                     node.get(kGroupSizeAttr), static_cast<int>(node.get(kCodesPerByteAttr))})};
}

}  // namespace

std::vector<TensorType> infer_stored_matmul(const Node& node) {
  const Value x = node.inputs[0];
  const Value matrix = node.inputs[1];
  PLANISH_CHECK(x.dtype() == ElementType::f32 && x.rank() > 0 && x.dim(-1) == matrix.dim(-1));
  return checked_rows(node, {x.shape().begin(), x.shape().end() - 1}, matrix.dim(-2));
}

std::vector<HostTensor> stored_matmul_reference(const ReferenceCall& call) {
  const HostTensor x = convert(call.inputs[0], ElementType::f64);
  HostTensor result(ElementType::f64, call.shape());
  const std::int64_t columns = result.shape().back();
  const std::vector<std::int64_t> experts = chosen_experts(call, call.inputs[1], result.size() / columns);
  std::map<std::int64_t, std::vector<std::int64_t>> rows_by_expert;
  for (std::int64_t row = 0; row < std::ssize(experts); ++row) rows_by_expert[experts[row]].push_back(row);
  for (const auto& [expert, rows] : rows_by_expert) {
    for (std::int64_t column = 0; column < columns; ++column) {
      const HostTensor weights = stored_row(call.inputs[1], expert, column);
      const std::span<const double> factors = weights.values<double>();
      for (const std::int64_t row : rows) {
        result.mutable_values<double>()[row * columns + column] =
            std::inner_product(factors.begin(), factors.end(), &x.values<double>()[row * factors.size()], 0.0);
      }
    }
  }
  return {result};
}

const OpDef kGather{
    .name = "gather",
    .kind = OpKind::contraction,
    .infer =
        [](const Node& node) {
          PLANISH_CHECK(node.inputs[1].dtype() == ElementType::i64);
          return checked_rows(node, node.inputs[1].shape(), node.inputs[0].dim(-1));
        },
    .reference = gather_reference,
};

const OpDef kRecode{
    .name = "recode",
    .kind = OpKind::map,
    .infer = declared_type,
    .reference =
        [](const ReferenceCall& call) {
          if (call.dtype() == ElementType::mxfp8)
            return std::vector{io::as_mxfp8(convert(call.inputs[0], ElementType::f8e4m3))};
          return std::vector{io::cast({call.node.label, call.inputs[0]}, call.dtype()).load()};
        },
};

const OpDef kJoinBlocks{
    .name = "join_blocks", .kind = OpKind::map, .infer = infer_joined_blocks, .reference = joined_blocks_reference};

Value join_blocks(const AffineMatrix& matrix) {
  // A computed value of f16 or bf16 may hold more than the blocks can.
  std::vector inputs{matrix.codes, rounded(matrix.scales)};
  if (matrix.zero_points) inputs.push_back(rounded(matrix.zero_points));
  Attributes attributes{{kDepthAttr, matrix.depth},
                        {kCodeBitsAttr, matrix.bits},
                        {kGroupSizeAttr, matrix.group},
                        {kCodesPerByteAttr, matrix.is_packed ? 8 / matrix.bits : 1}};
  if (matrix.offsets) {
    PLANISH_CHECK(!matrix.zero_points && matrix.is_packed);
    inputs.push_back(rounded(matrix.offsets));
    attributes.set(kHasOffsetsAttr, true);
    if (matrix.group > kShortOffsetGroup && matrix.depth % matrix.group == 0) attributes.set(kHasLongGroupsAttr, true);
  }
  return matrix.codes.graph().add({&kJoinBlocks, inputs, attributes}).output();
}

Value matmul(Value x, const StoredWeights& weights) { return add_reader(kMatmul, {x, weights.matrix}, weights); }

Value gather(const StoredWeights& weights, Value positions) {
  return add_reader(kGather, {weights.matrix, positions}, weights);
}

bool reads_stored_weights(const Node& node) { return node.has(kMayRoundAttr); }

StoredWeights stored_weights_of(const Node& node) {
  return {node.inputs[node.op == &kGather ? 0 : 1], node.inputs.size() > 2 ? node.inputs[2] : Value(),
          !node.get(kMayRoundAttr), node.has(kFearsOutliersAttr)};
}

bool is_dense_matmul(const Node& node) { return node.op == &kMatmul && !reads_stored_weights(node); }

bool multiplies_by_weights(const Node& node) {
  return (node.op == &kConv || is_dense_matmul(node)) && node.stage == ValueStage::run &&
         node.inputs[1].stage() != ValueStage::run;
}

Value recode(Value weights, ElementType dtype) {
  return dtype == weights.dtype() ? weights
                                  : weights.graph().add({&kRecode, {weights}, {{kElementTypeAttr, dtype}}}).output();
}

}  // namespace planish::ops
