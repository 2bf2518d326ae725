// `matmul` and `gather` on ops::StoredWeights. The two agree on the packing, so tied weights are packed once.
#include "ir/graph/stored_weights.h"

#include <fmt/format.h>

#include "compiler/kernels/gemm/block_layout.h"
#include "compiler/kernels/gemm/product.h"
#include "compiler/kernels/gemm/row_strips.h"
#include "compiler/kernels/generators.h"
#include "io/quant/quant.h"

namespace planish::kernels {
namespace {

using graph::Value;
using loop::PrimExpr;

/// The anchor's weights in a type that there are kernels for.
Value supported_weights(const Kernel& kernel) {
  const Value weights = ops::stored_weights_of(*kernel.anchor()).matrix;
  const ElementType stored = weights.dtype();
  if (is_half(stored) || quantization_of(stored)) return weights;
  if (!rounds_operands(*kernel.anchor(), kernel.options()) || weights.dim(-1) % kSubblockLength != 0)
    return ops::recode(weights, ElementType::f32);
  const ElementType successor = io::successor_of(stored).value_or(stored);
  return ops::recode(weights, quantization_of(successor) ? successor : ElementType::q8_0);
}

/// [experts or 1, K, N]
Value as_right_operand(Value weights) { return ops::transpose(ops::with_rank(weights, 3), {0, 2, 1}); }

/// The tile does not depend on the number of rows, which a gather of the same weights does not know.
TileShape tile_for(const Kernel& kernel, Value weights) {
  constexpr std::int64_t kManyRows = 96;
  return choose_tile(kernel.options(), {kManyRows, weights.dim(-2).constant(), weights.dim(-1).constant()});
}

std::string multiply_floats(Kernel& kernel, Value weights) {
  const View x = kernel.operand(kernel.anchor()->inputs[0], Kernel::Need::contiguous_rows);
  constexpr std::int64_t kTilesInStrip = 8;
  const TileShape shape = tile_for(kernel, weights);
  const RowStrips strips(kernel, kTilesInStrip * shape.rows);
  const auto accumulate = [&](Tile& tile, const TilePass& pass) {
    std::vector<PrimExpr> rows(tile.rows());
    for (int row = 0; row < tile.rows(); ++row)
      rows[row] = kernel.builder().let(x.address(strips.index_of(pass.first_row + row)), "row");
    tile.accumulate(rows, {{weights.dim(-1)}, {1}}, pass.panel, pass.lookahead);
  };
  const auto result_index = [&](const Dim& /*group*/, const Dim& slot, const Dim& column) {
    Shape index = strips.index_of(slot);
    index.back() = column;
    return index;
  };
  if (!strips.has_experts()) {
    return generate_product(kernel, {.groups = 1,
                                     .rows = strips.rows(),
                                     .right = as_right_operand(weights),
                                     .dot_groups_per_row = weights.dim(-1),
                                     .accumulate = accumulate,
                                     .result_index = result_index,
                                     .tile = shape});
  }

  loop::Builder& builder = kernel.builder();
  const Panels panels(kernel, as_right_operand(weights), shape);
  builder.for_threads("task", strips.count() * panels.count(), [&](const Dim& task, const Dim& /*worker*/) {
    const RowStrip strip = strips.at(task / panels.count());
    const Dim number = builder.let_index(task % panels.count(), "panel");
    panels.with_panel(strip.expert, number, [&](const Panel& panel) {
      builder.for_each("tile", ceil_div(strip.rows, shape.rows), [&](const Dim& tile_number) {
        with_tile_rows(builder, tile_number, strip.rows, shape.rows, [&](const Dim& first_row, int height) {
          const Dim first_slot = strip.first_slot + first_row;
          Tile tile(builder, kernel.target(), height, panel.columns);
          accumulate(tile, {0, first_slot, panel, panels.lookahead(panel, weights.dim(-1), 0, 1)});
          tile.drain([&](int row, std::int64_t column, const PrimExpr& sums, const Lanes& lanes) {
            Evaluator(kernel, builder)
                .finish_anchor(result_index(0, first_slot + row, number * panels.width() + column), sums, lanes);
          });
        });
      });
    });
  });
  return fmt::format("tile {}x{}, by expert", shape.rows, panels.width());
}

/// One row of a gather: where it is in the weights, and how to deliver `lanes` of its elements from position `k` on.
struct GatheredRow {
  Dim expert;
  Dim position;
  std::function<void(const Dim& k, const PrimExpr& values, int lanes)> finish;
};

void gather_floats(Kernel& kernel, const Panels& panels, const Dim& depth, const GatheredRow& row) {
  loop::Builder& builder = kernel.builder();
  panels.with_panel(row.expert, builder.let_index(row.position / panels.width()), [&](const Panel& panel) {
    const PrimExpr first = builder.let(loop::address(panel.pointer, row.position % panels.width()));
    builder.for_each("k", depth, [&](const Dim& k) {
      row.finish(k, widened(builder, kernel.target(), loop::load(first, k * panel.pitch)), 1);
    });
  });
}

void gather_blocks(Kernel& kernel, const BlockLayout& layout, const View& packed, const GatheredRow& row) {
  loop::Builder& builder = kernel.builder();
  const PrimExpr panel = builder.let(packed.address({row.expert * layout.panels() + row.position / layout.width(), 0}));
  const Dim column = builder.let_index(row.position % layout.width());
  builder.for_each("block", layout.blocks(), [&](const Dim& block) {
    const Unpacker unpacker(kernel, layout, loop::address(panel, block * layout.block_bytes()), column, 1);
    builder.for_each("subblock", layout.subblocks_in_block(), [&](const Dim& subblock) {
      for (int k = 0; k < kSubblockLength; k += kCodesInDotGroup) {
        const Unpacker::Factors factors = unpacker.factors(subblock, k / layout.group_length());
        const PrimExpr levels =
            loop::bit_cast(unpacker.levels(subblock, k / kCodesInDotGroup), {layout.level_type(), kCodesInDotGroup});
        row.finish((block * layout.subblocks_in_block() + subblock) * kSubblockLength + k, dequantized(levels, factors),
                   kCodesInDotGroup);
      }
    });
  });
}

void for_each_gathered_row(Kernel& kernel, const std::function<void(const GatheredRow&)>& body) {
  loop::Builder& builder = kernel.builder();
  const ops::StoredWeights weights = ops::stored_weights_of(*kernel.anchor());
  const Value positions = kernel.anchor()->inputs[1];
  builder.for_threads("row", product(positions.shape()), [&](const Dim& number, const Dim& /*worker*/) {
    const Shape row = split_number(builder, number, positions.shape());
    const auto finish = [&](const Dim& k, const PrimExpr& values, int lanes) {
      Shape index = row;
      index.push_back(k);
      Evaluator(kernel, builder).finish_anchor(index, builder.let(values), {lanes, lanes});
    };
    Evaluator evaluator(kernel, builder);
    body({weights.experts ? evaluator.read_position(weights.experts, row, weights.matrix.dim(0)) : 0,
          evaluator.read_position(positions, row, weights.matrix.dim(-2)), finish});
  });
}

}  // namespace

std::string generate_stored_matmul(Kernel& kernel) {
  const Value weights = supported_weights(kernel);
  return is_quantized(weights.dtype()) ? generate_block_product(kernel, weights) : multiply_floats(kernel, weights);
}

std::string generate_stored_gather(Kernel& kernel) {
  const Value weights = supported_weights(kernel);
  if (is_quantized(weights.dtype())) {
    const BlockLayout layout(kernel.options().packing_target(), weights);
    const View packed = kernel.operand(layout.packed(), Kernel::Need::dense);
    for_each_gathered_row(kernel, [&](const GatheredRow& row) { gather_blocks(kernel, layout, packed, row); });
  } else {
    const Panels panels(kernel, as_right_operand(weights), tile_for(kernel, weights));
    for_each_gathered_row(kernel, [&](const GatheredRow& row) { gather_floats(kernel, panels, weights.dim(-1), row); });
  }
  return fmt::format("rows of {}", name_of(weights.dtype()));
}

}  // namespace planish::kernels
