// `matmul` and `gather` on ops::StoredWeights. The two agree on the packing, so tied weights are packed once.
#include "ir/graph/stored_weights.h"

#include <fmt/format.h>

#include "compiler/kernels/gemm/product.h"
#include "compiler/kernels/gemm/rounding.h"
#include "compiler/kernels/gemm/row_strips.h"
#include "compiler/kernels/gemm/unpacker.h"
#include "compiler/kernels/gemm/word_layout.h"
#include "compiler/kernels/generators.h"

namespace planish::kernels {
namespace {

using graph::Value;
using loop::PrimExpr;

/// [experts or 1, K, N]
Value as_right_operand(Value weights) { return ops::transpose(ops::with_rank(weights, 3), {0, 2, 1}); }

/// The tile does not depend on the number of rows, which a gather of the same weights does not know.
TileShape tile_for(const Kernel& kernel, Value weights) {
  constexpr std::int64_t kManyRows = 96;
  return choose_tile(kernel.options(), {kManyRows, weights.dim(-2).constant(), weights.dim(-1).constant()});
}

/// Has a single row add its products as several do, and returns what to prefetch then.
Lookahead in_order(Tile& tile, const Panel& panel, const Lookahead& usual) {
  tile.keeps_order = true;
  return tile.rows() == 1 && usual.rate != 0 ? Lookahead{panel.pointer, panel.pitch, true} : usual;
}

std::string multiply_floats(Kernel& kernel, Value weights) {
  Product product = matmul_product(kernel, as_right_operand(weights));
  product.tile = tile_for(kernel, weights);
  // The depth stays whole and in order, so that a row's bits do not depend on how many rows there are.
  product.segments = 0;
  product.accumulate = [usual = product.accumulate](Tile& tile, TilePass pass) {
    pass.lookahead = in_order(tile, pass.panel, pass.lookahead);
    usual(tile, pass);
  };
  return generate_product(kernel, product);
}

std::string multiply_floats_by_expert(Kernel& kernel, Value weights) {
  constexpr std::int64_t kTilesInStrip = 8;
  loop::Builder& builder = kernel.builder();
  const View x = kernel.operand(kernel.anchor()->inputs[0], Kernel::Need::contiguous_rows);
  const TileShape shape = tile_for(kernel, weights);
  const RowStrips strips(kernel, kTilesInStrip * shape.rows);
  const Panels panels(kernel, as_right_operand(weights), shape);
  builder.for_threads("task", strips.count() * panels.count(), [&](const Dim& task, const Dim& /*worker*/) {
    const RowStrip strip = strips.at(task / panels.count());
    const Dim number = builder.let_index(task % panels.count(), "panel");
    panels.with_panel(strip.expert, number, [&](const Panel& panel) {
      builder.for_each("tile", ceil_div(strip.rows, shape.rows), [&](const Dim& tile_number) {
        with_tile_rows(builder, tile_number, strip.rows, shape.rows, [&](const Dim& first_row, int height) {
          const Dim first_slot = strip.first_slot + first_row;
          std::vector<PrimExpr> rows(height);
          for (int row = 0; row < height; ++row)
            rows[row] = builder.let(x.address(strips.index_of(first_slot + row)), "row");
          Tile tile(kernel, height, panel.columns);
          tile.accumulate(rows, {{weights.dim(-1)}, {1}}, panel,
                          in_order(tile, panel, panels.lookahead(panel, weights.dim(-1), 0, 1)));
          tile.drain([&](int row, std::int64_t column, const PrimExpr& sums, const Lanes& lanes) {
            Evaluator(kernel).finish_anchor(strips.index_of(first_slot + row, number * panels.width() + column), sums,
                                            lanes);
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
    builder.for_each("k", depth,
                     [&](const Dim& k) { row.finish(k, widened(kernel, loop::load(first, k * panel.pitch)), 1); });
  });
}

void gather_blocks(Kernel& kernel, const BlockLayout& layout, const View& packed, const GatheredRow& row) {
  loop::Builder& builder = kernel.builder();
  const PrimExpr panel = builder.let(packed.address({row.expert * layout.panels() + row.position / layout.width(), 0}));
  const Dim column = builder.let_index(row.position % layout.width());
  builder.for_each("block", layout.blocks(), [&](const Dim& block) {
    const Unpacker unpacker(kernel, layout, loop::address(panel, block * layout.block_bytes()), column, 1);
    builder.for_each("subblock", layout.subblocks_in_block(), [&](const Dim& subblock) {
      const Unpacker::DotGroupLevels levels_of = unpacker.levels(subblock);
      for (int k = 0; k < kSubblockLength; k += kCodesInDotGroup) {
        const Unpacker::Factors factors = unpacker.factors(subblock, k / layout.group_length());
        const PrimExpr levels =
            loop::bit_cast(levels_of(k / kCodesInDotGroup), {layout.level_type(), kCodesInDotGroup});
        row.finish((block * layout.subblocks_in_block() + subblock) * kSubblockLength + k,
                   unpacker.dequantized(levels, factors), kCodesInDotGroup);
      }
    });
  });
}

void gather_words(Kernel& kernel, const WordLayout& layout, const View& packed, const GatheredRow& row) {
  constexpr std::int64_t kWidth = WordLayout::kWidth;
  loop::Builder& builder = kernel.builder();
  const PrimExpr panel = packed.address({row.expert * layout.panels() + row.position / kWidth, 0});
  const PrimExpr column = builder.let(loop::address(as_pointer(panel, ElementType::f32), row.position % kWidth));
  builder.for_each("block", layout.blocks(), [&](const Dim& block) {
    const PrimExpr start = builder.let(loop::address(column, block * layout.block_lanes()), "block");
    const PrimExpr scale = builder.let(loop::load(start, Dim(0)), "scale");
    builder.for_each("pair", layout.length() / 2, [&](const Dim& pair) {
      const PrimExpr codes =
          loop::load(as_pointer(loop::address(start, (1 + pair) * kWidth), ElementType::i16), loop::ramp(Dim(0), 1, 2));
      row.finish(block * layout.length() + 2 * pair, loop::cast(codes, ElementType::f32) * scale, 2);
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
      Evaluator(kernel).finish_anchor(joined(row, {k}), builder.let(values), {lanes, lanes});
    };
    Evaluator evaluator(kernel);
    body({weights.experts ? evaluator.read_position(weights.experts, row, weights.matrix.dim(0)) : 0,
          evaluator.read_position(positions, row, weights.matrix.dim(-2)), finish});
  });
}

}  // namespace

std::string generate_stored_matmul(Kernel& kernel) {
  const Value weights = supported_weights(kernel);
  if (is_quantized(weights.dtype()) || takes_words(weights, kernel.options()))
    return generate_block_product(kernel, weights);
  const bool has_experts = static_cast<bool>(ops::stored_weights_of(*kernel.anchor()).experts);
  return has_experts ? multiply_floats_by_expert(kernel, weights) : multiply_floats(kernel, weights);
}

std::string generate_stored_gather(Kernel& kernel) {
  const Value weights = supported_weights(kernel);
  if (is_quantized(weights.dtype())) {
    const BlockLayout layout(kernel.options().packing_target(), weights);
    const View packed = kernel.operand(layout.packed(), Kernel::Need::dense);
    for_each_gathered_row(kernel, [&](const GatheredRow& row) { gather_blocks(kernel, layout, packed, row); });
  } else if (takes_words(weights, kernel.options())) {
    const WordLayout layout(weights);
    const View packed = kernel.operand(layout.packed(), Kernel::Need::dense);
    for_each_gathered_row(kernel, [&](const GatheredRow& row) { gather_words(kernel, layout, packed, row); });
  } else {
    const Panels panels(kernel, as_right_operand(weights), tile_for(kernel, weights));
    for_each_gathered_row(kernel, [&](const GatheredRow& row) { gather_floats(kernel, panels, weights.dim(-1), row); });
  }
  return fmt::format("rows of {}{}", name_of(weights.dtype()),
                     takes_words(weights, kernel.options()) ? " in 16 bits" : "");
}

}  // namespace planish::kernels
