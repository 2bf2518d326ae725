#include "compiler/kernels/gpu/block_tile.h"

#include "compiler/kernels/gpu/instructions.h"
#include "compiler/kernels/gpu/tile_sums.h"

namespace planish::kernels::gpu {
namespace {

using loop::PrimExpr;

/// Threads need fixed layouts, and tensor cores take each operand as it lies in memory.
StagedLayout layout_of(const BlockTile& tile, bool is_left) {
  const Tiling& tiling = tile.tiling;
  return {tiling, staged_type(tiling, tile.dtype), is_left ? tiling.rows() : tiling.columns(),
          tiling.owner == Tiling::Owner::thread ? is_left : (is_left ? tile.left : tile.right).runs.along_depth};
}

/// At the end the sums pass through shared memory, a band of rows at a time. There the slices meet, and each thread
/// gets neighbours to store.
struct SumsLayout {
  SumsLayout(const Gpu& gpu, const BlockTile& tile)
      : dtype(accumulator_type(tile.dtype)),
        pitch(tile.tiling.columns() + (tile.tiling.owner == Tiling::Owner::thread ? widest_run(dtype) : 8)),
        slices(tile.tiling.slices()) {
    const std::int64_t room = most_shared_bytes(gpu, tile.tiling) / size_of(dtype) / (std::int64_t{slices} * pitch);
    bands = static_cast<int>(ceil_div(tile.tiling.rows(), room));
    band = static_cast<int>(ceil_div(tile.tiling.rows(), bands));
  }

  std::int64_t bytes() const { return std::int64_t{slices} * band * pitch * size_of(dtype); }
  PrimExpr at(const Dim& slice, const Dim& row, const Dim& column, int lanes) const {
    const Dim first = (slice * band + row) * pitch + column;
    return lanes > 1 ? loop::ramp(first, 1, lanes) : PrimExpr(first);
  }

  ElementType dtype;
  int pitch;
  int slices;
  int bands;
  int band;
};

class TileWriter : KernelWriter {
 public:
  TileWriter(Kernel& kernel, const Dim& thread, const BlockTile& tile)
      : KernelWriter(kernel),
        thread_(thread),
        tile_(tile),
        stages_(tile.tiling.stages),
        is_in_background_(tile.tiling.owner == Tiling::Owner::group),
        ahead_(stages_ - (is_in_background_ ? 2 : 1)),
        sums_layout_(kernel.target().gpu, tile),
        memory_(allocate()),
        left_(kernel, thread, tile.left, layout_of(tile, true), memory_, tile.first_row, tile.depth),
        right_(kernel, thread, tile.right, layout_of(tile, false), left_.memory_of(stages_), tile.first_column,
               tile.depth),
        sums_(TileSums::make(kernel, thread, tile.tiling, tile.dtype)) {}

  void multiply() const {
    fill_stages();
    builder_.for_each("step", tile_.num_chunks, [&](const Dim& step) {
      const Dim stage = known_below(builder_, step % stages_, stages_);
      const Dim later = known_below(builder_, (step + ahead_) % stages_, stages_);
      await_copies(kernel_, ahead_ - 1);
      if (is_in_background_) publish_to_tensor_cores(builder_);
      // After this barrier the chunk is there, and every thread has finished with what `later` held.
      builder_.barrier();
      if (is_in_background_) sums_->add(left_, right_, stage);
      if_there_is(step + ahead_, [&](const Dim& chunk) {
        left_.start(chunk, later);
        right_.start(chunk, later);
      });
      commit_copies(kernel_);
      if (!is_in_background_) sums_->add(left_, right_, stage);
      if_there_is(step + ahead_, [&](const Dim& /*chunk*/) {
        left_.finish(later);
        right_.finish(later);
      });
      sums_->await(1);
    });
    sums_->await(0);
    // Any sooner, the next kernel's blocks would crowd onto the multiprocessors that this one leaves idle.
    release_next_kernel(kernel_);
  }

  void drain(int width, const Drain& drain) const {
    const SumsLayout& layout = sums_layout_;
    const PrimExpr memory = loop::bit_cast(memory_, loop::Type::pointer_to(layout.dtype));
    const int vectors = tile_.tiling.columns() / width;
    builder_.for_each("band", layout.bands, [&](const Dim& band) {
      const Dim top = band * layout.band;
      builder_.barrier();
      for (const auto& [row, column, sums] : sums_->pieces) {
        builder_.store(memory, layout.at(sums_->slice, row - top, column, sums.lanes()), sums,
                       loop::in_range(row - top, layout.band));
      }
      builder_.barrier();
      builder_.for_each("round", ceil_div(std::int64_t{layout.band} * vectors, kBlockThreads), [&](const Dim& round) {
        const Dim number = round * kBlockThreads + thread_;
        const Dim row = number / vectors;
        const Dim vector = known_below(builder_, thread_ % vectors, vectors);
        const PrimExpr is_in_band = loop::in_range(row, min(layout.band, tile_.tiling.rows() - top));
        builder_.branch(is_in_band, [&] {
          if_below(builder_, tile_.first_row + top + row, tile_.left.count, [&](const Dim& result_row) {
            if_below(builder_, tile_.first_column / width + vector, tile_.right.count / width,
                     [&](const Dim& result_vector) {
                       PrimExpr total = builder_.let(loop::load(memory, layout.at(0, row, vector * width, width)));
                       for (int slice = 1; slice < layout.slices; ++slice)
                         total = builder_.let(total + loop::load(memory, layout.at(slice, row, vector * width, width)));
                       drain(result_row, result_vector * width, total);
                     });
          });
        });
      });
    });
  }

 private:
  PrimExpr allocate() const {
    const StagedLayout left = layout_of(tile_, true);
    const std::int64_t staged = std::int64_t{stages_} * (left.size() + layout_of(tile_, false).size());
    return builder_.array(left.dtype, std::max(staged, sums_layout_.bytes() / size_of(left.dtype)),
                          loop::LocalArray::Scope::block);
  }

  void if_there_is(const Dim& step, const std::function<void(const Dim& chunk)>& body) const {
    builder_.branch(loop::less(step, tile_.num_chunks), [&] {
      body(known_below(builder_, tile_.first_chunk + step, ceil_div(tile_.depth, tile_.tiling.depth)));
    });
  }

  /// Weights set out before the earlier kernels have ended.
  void fill_stages() const {
    const auto fetch = [&](const StagedOperand& operand, int step) {
      if_there_is(step, [&](const Dim& chunk) {
        operand.start(chunk, step);
        operand.finish(step);
      });
    };
    for (int step = 0; step < ahead_ && right_.is_constant(); ++step) fetch(right_, step);
    await_earlier_kernels(kernel_);
    for (int step = 0; step < ahead_; ++step) {
      fetch(left_, step);
      if (!right_.is_constant()) fetch(right_, step);
      commit_copies(kernel_);
    }
  }

  Dim thread_;
  const BlockTile& tile_;
  int stages_;
  bool is_in_background_;  ///< The product of one chunk still runs during the next step.
  int ahead_;              ///< How many chunks are fetched before they are needed.
  SumsLayout sums_layout_;
  PrimExpr memory_;
  StagedOperand left_;
  StagedOperand right_;
  std::unique_ptr<TileSums> sums_;
};

}  // namespace

void multiply_tile(Kernel& kernel, const Dim& thread, const BlockTile& tile, int width, const Drain& drain) {
  const TileWriter writer(kernel, thread, tile);
  writer.multiply();
  writer.drain(width, drain);
}

}  // namespace planish::kernels::gpu
