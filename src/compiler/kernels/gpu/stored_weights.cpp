// `matmul` and `gather` on ops::StoredWeights. Quantised weights keep their bits, in the one packing that the gather,
// the tiles and the matrix-vector kernel all read. Floats stay as they are stored.
#include "ir/graph/stored_weights.h"

#include <numeric>

#include "compiler/kernels/gemm/unpacker.h"
#include "compiler/kernels/gpu/generators.h"
#include "compiler/kernels/gpu/matrix_vector.h"
#include "compiler/kernels/gpu/product.h"
#include "compiler/kernels/gpu/threads.h"
#include "ir/loop/convert.h"

namespace planish::kernels::gpu {
namespace {

using graph::Value;
using loop::PrimExpr;

/// The most weights that `read_stored_row` gives at once.
constexpr int kLongestRun = 8;

/// The factors of the weight at `position` in a sub-block, which only the run may know.
Unpacker::Factors factors_at(const BlockLayout& layout, const Unpacker& unpacker, const Dim& subblock,
                             const Dim& position) {
  Unpacker::Factors first = unpacker.factors(subblock, 0);
  if (layout.groups_in_subblock() == 1) return first;
  const Unpacker::Factors second = unpacker.factors(subblock, 1);
  const auto either = [&](const PrimExpr& early, const PrimExpr& late) {
    return early ? loop::select(loop::less(position, Dim(layout.group_length())), early, late) : early;
  };
  return {either(first.scale, second.scale), either(first.zero, second.zero), either(first.offset, second.offset)};
}

PrimExpr unpack_run(Kernel& kernel, Value matrix, const Dim& expert, const Dim& row, const Dim& k, int count) {
  loop::Builder& builder = kernel.builder();
  const BlockLayout layout(kernel.target(), matrix);
  const std::int64_t block_length = layout.subblocks_in_block() * kSubblockLength;
  const auto remainder = [&](const Dim& index, std::int64_t extent) {
    return known_below(builder, index % extent, extent);
  };
  const auto [packed, block] = kernel.locate(
      layout.packed(), {expert * layout.panels() + row / layout.width(), k / block_length * layout.block_bytes()});
  const Unpacker unpacker(kernel, layout, builder.let(loop::address(packed, block), "block"),
                          remainder(row, layout.width()), 1);
  const Dim subblock = remainder(k / kSubblockLength, layout.subblocks_in_block());
  const Dim position = remainder(k / count, kSubblockLength / count) * count;
  const Unpacker::DotGroupLevels levels_of = unpacker.levels(subblock);
  std::vector<PrimExpr> bytes;
  for (int first = 0; first < count; first += kCodesInDotGroup) {
    PrimExpr word = levels_of((position + first) / kCodesInDotGroup);
    if (count < kCodesInDotGroup)
      word = loop::shift_right(word, loop::cast(position % kCodesInDotGroup * 8, ElementType::i32));
    bytes.push_back(loop::bit_cast(word, {layout.level_type(), kCodesInDotGroup}));
  }
  return unpacker.dequantized(loop::shuffle(bytes, count, std::identity()),
                              factors_at(layout, unpacker, subblock, position));
}

/// `count` weights of one row of `matrix` in f32, from `k` on. `count` is a power of two that divides `k`.
PrimExpr read_stored_row(Kernel& kernel, Value matrix, const Dim& expert, const Dim& row, const Dim& k, int count) {
  loop::Builder& builder = kernel.builder();
  if (is_quantized(matrix.dtype())) return builder.let(unpack_run(kernel, matrix, expert, row, k, count), "weights");
  const Lanes lanes{count, count};
  const Shape index = joined(Shape(matrix.rank() - 2, expert), {row, k + lanes.lane()});
  return builder.let(loop::convert(builder, Evaluator(kernel, lanes).read(matrix, index), ElementType::f32), "weights");
}

/// Where activations may be rounded, tiles multiply on tensor cores in bf16, which is as precise as 8 bits with a
/// scale. f16 would overflow on the activations of some models.
ElementType type_of_tiles(const Kernel& kernel) {
  const bool rounds = rounds_operands(*kernel.anchor(), kernel.options());
  return rounds && kernel.target().gpu.tensor_instruction(ElementType::bf16) ? ElementType::bf16 : ElementType::f32;
}

}  // namespace

std::string generate_stored_gather(Kernel& kernel) {
  const Value matrix = supported_weights(kernel);
  const Value experts = ops::stored_weights_of(*kernel.anchor()).experts;
  const Value positions = kernel.anchor()->inputs[1];
  const auto count = static_cast<int>(std::gcd(matrix.dim(-1).constant(), kLongestRun));
  for_each_element(kernel.builder(), joined(positions.shape(), {matrix.dim(-1) / count}), [&](const Shape& index) {
    Evaluator evaluator(kernel);
    const Shape row = leading_axes(index);
    const Dim expert = experts ? evaluator.read_position(experts, row, matrix.dim(0)) : 0;
    const Dim position = evaluator.read_position(positions, row, matrix.dim(-2));
    const Dim k = known_below(kernel.builder(), index.back(), matrix.dim(-1) / count) * count;
    Evaluator(kernel).finish_anchor(joined(row, {k}), read_stored_row(kernel, matrix, expert, position, k, count),
                                    {count, count});
  });
  return fmt::format("rows of {}", name_of(matrix.dtype()));
}

std::string generate_stored_matmul(Kernel& kernel) {
  const Value matrix = supported_weights(kernel);
  const ElementType dtype = type_of_tiles(kernel);
  const auto read = [&](Evaluator& /*evaluator*/, const Dim& column, const Dim& k, int count) {
    return loop::convert(kernel.builder(), read_stored_row(kernel, matrix, 0, column, k, count), dtype);
  };
  return generate_matrix_vector(kernel, matrix, [&] { return generate_product(kernel, {dtype, read}); });
}

}  // namespace planish::kernels::gpu
