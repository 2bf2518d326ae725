// The two readers of weights that keep their stored type. They agree on the packing, so tied weights are packed once.
#include "ir/graph/stored_weights.h"
#include "compiler/kernels/gemm/block_layout.h"
#include "compiler/kernels/gemm/product.h"
#include "compiler/kernels/generators.h"
#include "io/quant/quant.h"

namespace planish::kernels {
namespace {

using graph::Value;
using loop::Expr;

/// In a type that there are kernels for.
Value usable(const Kernel& kernel, Value weights) {
  const DType stored = weights.dtype();
  DType dtype = is_half(stored) ? stored : DType::f32;
  if (is_quantized(stored) && !kernel.options().exact) {
    dtype = io::successor_of(stored).value_or(stored);
    if (weights.dim(1) % kRunLength != 0) {
      dtype = DType::f32;
    } else if (!io::integer_form(dtype)) {
      dtype = DType::q8_0;
    }
  }
  return ops::recode(weights, dtype);
}

Value as_right_operand(Value weights) { return ops::with_axis(ops::transpose(weights, {1, 0}), 0); }

TileShape tile_for(const Kernel& kernel, Value weights) {
  constexpr std::int64_t kManyRows = 96;
  return choose_tile(kernel.options(), {kManyRows, weights.dim(0).constant(), weights.dim(1).constant()});
}

void embed_floats(Kernel& kernel, const Panels& panels, const Dim& depth, const Dim& row, const Dim& position) {
  loop::Builder& builder = kernel.builder();
  panels.with_panel(0, builder.let_index(position / panels.width()), [&](const Panel& panel) {
    const Expr first = builder.let(loop::address(panel.pointer, position % panels.width()));
    builder.for_each("k", depth, [&](const Dim& k) {
      const Expr element = widened(builder, kernel.target(), loop::load(first, k * panel.pitch));
      Evaluator(kernel, builder).finish_anchor({row, k}, builder.let(element), {});
    });
  });
}

void embed_blocks(Kernel& kernel, const BlockLayout& layout, const View& packed, const Dim& row, const Dim& position) {
  loop::Builder& builder = kernel.builder();
  const Expr panel = builder.let(packed.address({position / layout.width(), 0}));
  const Dim column = builder.let_index(position % layout.width());
  const DType byte = multiplies_signed_bytes(kernel.options().packing_target()) ? DType::i8 : DType::u8;
  builder.for_each("block", layout.blocks(), [&](const Dim& block) {
    const Unpacker unpacker(kernel, layout, loop::address(panel, block * layout.block_bytes()), column, 1);
    builder.for_each("run", layout.runs_in_block(), [&](const Dim& run) {
      for (int word = 0; word < kWordsInRun; ++word) {
        const Unpacker::Factors by = unpacker.factors(run, word * kWordLength / layout.form().group);
        const Expr levels = loop::cast(loop::bit_cast(unpacker.word(run, word), {byte, kWordLength}), DType::f32);
        const Expr scaled = (levels - loop::literal({DType::f32}, layout.zero())) * by.scale;
        const Dim k = (block * layout.runs_in_block() + run) * kRunLength + word * kWordLength;
        Evaluator(kernel, builder)
            .finish_anchor({row, k}, builder.let(by.offset ? scaled + by.offset : scaled), {kWordLength, kWordLength});
      }
    });
  });
}

}  // namespace

std::string generate_stored_matmul(Kernel& kernel) {
  const Value x = kernel.anchor()->inputs[0];
  const Value weights = usable(kernel, kernel.anchor()->inputs[1]);
  if (is_quantized(weights.dtype())) return generate_block_product(kernel, weights);
  const View view = kernel.operand(x, Kernel::Need::contiguous_rows);
  const auto accumulate = [&](Tile& tile, const TilePass& pass) {
    std::vector<Expr> rows(tile.rows());
    for (int row = 0; row < tile.rows(); ++row)
      rows[row] = kernel.builder().let(view.address({pass.first_row + row, 0}), "row");
    tile.accumulate(rows, {{x.dim(1)}, {1}}, pass.panel, pass.lookahead);
  };
  return generate_product(
      kernel, {.groups = 1,
               .rows = x.dim(0),
               .right = as_right_operand(weights),
               .dot_groups_per_row = x.dim(1),
               .accumulate = accumulate,
               .result_index = [](const Dim&, const Dim& row, const Dim& column) { return Shape{row, column}; },
               .tile = tile_for(kernel, weights)});
}

std::string generate_stored_gather(Kernel& kernel) {
  loop::Builder& builder = kernel.builder();
  const Value weights = usable(kernel, kernel.anchor()->inputs[0]);
  const Value positions = kernel.anchor()->inputs[1];
  const auto for_each_row = [&](const std::function<void(const Dim& row, const Dim& position)>& body) {
    builder.for_threads("row", positions.dim(0), [&](const Dim& row, const Dim& /*worker*/) {
      Evaluator evaluator(kernel, builder);
      const Expr given = evaluator.read(positions, {row});
      body(row, evaluator.index(loop::maximum(loop::minimum(given, weights.dim(0) - 1), Dim(0))));
    });
  };
  if (is_quantized(weights.dtype())) {
    const BlockLayout layout(kernel.options().packing_target(), weights);
    const View packed = kernel.operand(layout.packed(), Kernel::Need::dense);
    for_each_row([&](const Dim& row, const Dim& position) { embed_blocks(kernel, layout, packed, row, position); });
  } else {
    const Panels panels(kernel, as_right_operand(weights), tile_for(kernel, weights));
    for_each_row(
        [&](const Dim& row, const Dim& position) { embed_floats(kernel, panels, weights.dim(1), row, position); });
  }
  return fmt::format("rows of {}", name_of(weights.dtype()));
}

}  // namespace planish::kernels
