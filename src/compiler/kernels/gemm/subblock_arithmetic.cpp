#include "compiler/kernels/gemm/subblock_arithmetic.h"

namespace planish::kernels {

using loop::PrimExpr;

void SubblockArithmetic::add_unpackers(std::vector<Unpacker>& unpackers, const PrimExpr& block,
                                       const Dim& column) const {
  for (int vector = 0; vector < vectors_; ++vector)
    unpackers.emplace_back(kernel_, layout_, block, column + Dim(vector) * lanes_, lanes_);
}

StreamPrefetch SubblockArithmetic::prefetch_for(const PrimExpr& block, const Dim& tile, const Dim& subblock) const {
  const std::int64_t share = ceil_div(layout_.block_bytes(), tiles() * layout_.subblocks_in_block());
  const Dim first = (tile * layout_.subblocks_in_block() + subblock) * share;
  return {kernel_, builder_.let(loop::address(block, first), "stream"), share, share};
}

PrimExpr SubblockArithmetic::records_of(const PrimExpr& records, const Dim& block, const Dim& subblock,
                                        const Dim& rows) const {
  const Dim stretch = block * layout_.subblocks_in_block() + subblock;
  return builder_.let(loop::address(records, stretch * rows * record_length()), "record");
}

void SubblockArithmetic::multiply_row(std::span<const PrimExpr> panels, const PrimExpr& records,
                                      std::span<const PrimExpr> totals) {
  builder_.for_each("block", layout_.blocks(), [&](const Dim& number) {
    std::vector<PrimExpr> blocks;
    for (const PrimExpr& panel : panels)
      blocks.push_back(builder_.let(loop::address(panel, number * layout_.block_bytes()), "block"));
    for (std::int64_t tile = 0; tile < tiles(); ++tile) {
      std::vector<Unpacker> unpackers;
      std::vector<PrimExpr> own;
      for (std::int64_t i = 0; i < std::ssize(blocks); ++i) {
        add_unpackers(unpackers, blocks[i], tile * tile_width());
        std::ranges::copy(totals.subspan((i * tiles() + tile) * vectors_, vectors_), std::back_inserter(own));
      }
      builder_.for_each("subblock", layout_.subblocks_in_block(), [&](const Dim& subblock) {
        std::vector<StreamPrefetch> prefetches;
        prefetches.reserve(blocks.size());
        for (const PrimExpr& block : blocks) prefetches.push_back(prefetch_for(block, tile, subblock));
        add_to_row({unpackers, subblock}, records_of(records, number, subblock, 1), own, prefetches);
      });
    }
  });
}

void SubblockArithmetic::for_each_subblock(const StripPass& pass, const AddToRows& body) {
  const Shape steps{layout_.blocks(), tiles(), layout_.subblocks_in_block()};
  // The epilogue's rows lie far apart and outside L2, so each sub-block asks for its share of them.
  const Dim share = ceil_div(most_rows(), product(steps));
  builder_.for_each_index("block", {steps[0], steps[1]}, [&](const Shape& place) {
    const PrimExpr block = builder_.let(loop::address(pass.panel, place[0] * layout_.block_bytes()), "block");
    const Dim column = place[1] * tile_width();
    std::vector<Unpacker> unpackers;
    add_unpackers(unpackers, block, column);
    builder_.for_each("subblock", steps[2], [&](const Dim& subblock) {
      body({unpackers, subblock}, records_of(pass.records, place[0], subblock, pass.rows),
           loop::address(pass.totals, column), prefetch_for(block, place[1], subblock));
      const Dim first = builder_.let_index(dot({place[0], place[1], subblock}, dense_strides(steps)) * share, "row");
      builder_.for_range("row", first, min(first + share, pass.rows), pass.prefetch_epilogue);
    });
  });
}

}  // namespace planish::kernels
