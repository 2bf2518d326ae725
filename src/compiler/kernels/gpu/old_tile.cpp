#include "compiler/kernels/gpu/old_tile.h"

#include "compiler/kernels/gpu/instructions.h"
#include "ir/loop/convert.h"

namespace planish::kernels::gpu::old {
namespace {

using loop::PrimExpr;

constexpr int kWarpRows = 16;
constexpr int kWarpColumns = 8;
constexpr int kWarpWords = 8;

/// One chunk of an operand, on its way from global memory through registers to shared memory. A word is one number or,
/// for tensor cores, a dot group of two that are consecutive in K.
class SharedSlice : KernelWriter {
 public:
  SharedSlice(Kernel& kernel, const Dim& thread, const BlockTile& tile, const TileOperand& operand, const Dim& first,
              int count)
      : KernelWriter(kernel),
        tile_(tile),
        operand_(operand),
        is_paired_(tile.tiling.on_tensor_cores),
        count_(count),
        words_(tile.tiling.depth / (is_paired_ ? 2 : 1)),
        word_type_(is_paired_ ? ElementType::u32 : accumulator_type(tile.dtype)),
        shared_(builder_.array(word_type_, at(count - 1, words_ - 1).constant() + 1, loop::LocalArray::Scope::block)) {
    for (int start = 0; start < count * words_; start += kBlockThreads) {
      // Spare threads repeat the last word, and outer indices beyond the edge repeat the last one, so neither needs a
      // test.
      const Dim number = min(thread + start, count * words_ - 1);
      const Dim outer = operand.is_contiguous_in_depth ? number / words_ : known_below(builder_, number % count, count);
      const Dim word = operand.is_contiguous_in_depth ? known_below(builder_, number % words_, words_) : number / count;
      const Shape located = operand.locate(builder_.let_index(min(first + outer, operand.count - 1), "line"));
      shares_.push_back(
          {at(outer, word), word, located, builder_.mutable_variable(loop::literal({word_type_}, 0), "next")});
    }
  }

  void fetch(const Dim& chunk) const {
    for (const Share& share : shares_) {
      for (int half = 0; half < (is_paired_ ? 2 : 1); ++half) {
        const Dim depth = chunk * tile_.tiling.depth + share.word * (is_paired_ ? 2 : 1) + half;
        if (half == 0 && !provably_at_most(depth + 1, tile_.depth))
          builder_.assign(share.next, loop::literal({word_type_}, 0));
        if_below(builder_, depth, tile_.depth, [&](const Dim& inside) {
          Evaluator evaluator(kernel_);
          const PrimExpr number = operand_.read(evaluator, share.located, inside);
          const PrimExpr word = is_paired_ ? loop::cast(loop::bit_cast(number, {ElementType::u16}), ElementType::u32)
                                           : loop::convert(builder_, number, word_type_);
          builder_.assign(share.next, half == 0
                                          ? word
                                          : share.next | loop::shift_left(word, loop::literal({ElementType::u32}, 16)));
        });
      }
    }
  }

  void publish() const {
    for (const Share& share : shares_) builder_.store(shared_, share.place, share.next);
  }

  PrimExpr read(const Dim& outer, const Dim& word) const { return builder_.let(loop::load(shared_, at(outer, word))); }

 private:
  struct Share {
    Dim place;
    Dim word;
    Shape located;
    PrimExpr next;
  };

  /// The place in shared memory. The words that a thread reads together are adjacent, and the padding spreads a warp's
  /// accesses over the banks.
  Dim at(const Dim& outer, const Dim& word) const {
    constexpr int kPadding = 4;
    return is_paired_ ? outer * (words_ + kPadding) + word : word * (count_ + kPadding) + outer;
  }

  const BlockTile& tile_;
  const TileOperand& operand_;
  bool is_paired_;
  int count_;
  int words_;
  ElementType word_type_;
  PrimExpr shared_;
  std::vector<Share> shares_;
};

/// The accumulators of one thread: one for each of its rows and each of its columns.
class ThreadAccumulators {
 public:
  ThreadAccumulators(loop::Builder& builder, const Dim& thread, const BlockTile& tile)
      : builder_(builder), tile_(tile) {
    const Tiling& tiling = tile.tiling;
    const Dim owner = tiling.on_tensor_cores ? thread / kWarpThreads : thread;
    const int across = tiling.columns / tiling.own_columns;
    top_ = builder.let_index(owner / across, "top") * tiling.own_rows;
    side_ = known_below(builder, owner % across, across) * tiling.own_columns;
    if (tiling.on_tensor_cores) {
      group_ = known_below(builder, thread % kWarpThreads / 4, kWarpThreads / 4);
      place_ = known_below(builder, thread % 4, 4);
      for (int row = 0; row < tiling.own_rows; row += kWarpRows / 2) rows_.push_back(top_ + row + group_);
      for (int column = 0; column < tiling.own_columns; column += kWarpColumns)
        columns_.insert(columns_.end(), {side_ + column + 2 * place_, side_ + column + 2 * place_ + 1});
    } else {
      for (int row = 0; row < tiling.own_rows; ++row) rows_.push_back(top_ + row);
      for (int column = 0; column < tiling.own_columns; ++column) columns_.push_back(side_ + column);
    }
    for (std::size_t i = 0; i < rows_.size() * columns_.size(); ++i)
      accumulators_.push_back(builder.mutable_variable(loop::literal({accumulator_type(tile.dtype)}, 0), "sum"));
  }

  void add(const SharedSlice& left, const SharedSlice& right) const {
    if (tile_.tiling.on_tensor_cores) {
      for (int word = 0; word < tile_.tiling.depth / 2; word += kWarpWords) add_in_warp(left, right, place_ + word);
      return;
    }
    builder_.for_each("k", tile_.tiling.depth, [&](const Dim& k) {
      std::vector<PrimExpr> factors;
      factors.reserve(columns_.size());
      for (const Dim& column : columns_) factors.push_back(right.read(column, k));
      for (std::size_t row = 0; row < rows_.size(); ++row) {
        const PrimExpr factor = left.read(rows_[row], k);
        for (std::size_t column = 0; column < columns_.size(); ++column)
          builder_.assign(accumulator(row, column),
                          loop::multiply_add(factor, factors[column], accumulator(row, column)));
      }
    });
  }

  void drain(const Drain& drain) const {
    for (std::size_t row = 0; row < rows_.size(); ++row) {
      if_below(builder_, tile_.first_row + rows_[row], tile_.left.count, [&](const Dim& result_row) {
        for (std::size_t column = 0; column < columns_.size(); ++column) {
          if_below(builder_, tile_.first_column + columns_[column], tile_.right.count,
                   [&](const Dim& result_column) { drain(result_row, result_column, accumulator(row, column)); });
        }
      });
    }
  }

 private:
  const PrimExpr& accumulator(std::size_t row, std::size_t column) const {
    return accumulators_[row * columns_.size() + column];
  }

  void add_in_warp(const SharedSlice& left, const SharedSlice& right, const Dim& word) const {
    const Dim later = word + kWarpWords / 2;
    std::vector<std::vector<PrimExpr>> factors;
    for (int column = 0; column < tile_.tiling.own_columns; column += kWarpColumns)
      factors.push_back({right.read(side_ + column + group_, word), right.read(side_ + column + group_, later)});
    for (std::size_t row = 0; row < rows_.size(); row += 2) {
      const std::vector words{left.read(rows_[row], word), left.read(rows_[row + 1], word),
                              left.read(rows_[row], later), left.read(rows_[row + 1], later)};
      for (std::size_t column = 0; column < columns_.size(); column += 2) {
        builder_.call_on_device(
            {fmt::format("warp_product_{}", name_of(tile_.dtype)),
             {accumulator(row, column), accumulator(row, column + 1), accumulator(row + 1, column),
              accumulator(row + 1, column + 1)},
             {words[0], words[1], words[2], words[3], factors[column / 2][0], factors[column / 2][1]}});
      }
    }
  }

  loop::Builder& builder_;
  const BlockTile& tile_;
  Dim top_;
  Dim side_;
  Dim group_;  ///< On tensor cores, the thread is number 4 * group + place of its warp.
  Dim place_;
  Shape rows_;
  Shape columns_;
  std::vector<PrimExpr> accumulators_;
};

}  // namespace

std::string Tiling::str() const {
  return fmt::format("{} {}x{}x{}", on_tensor_cores ? "tensor cores" : "tiles", rows, columns, depth);
}

void multiply(Kernel& kernel, const Dim& thread, const BlockTile& tile, const Drain& drain) {
  loop::Builder& builder = kernel.builder();
  const SharedSlice left(kernel, thread, tile, tile.left, tile.first_row, tile.tiling.rows);
  const SharedSlice right(kernel, thread, tile, tile.right, tile.first_column, tile.tiling.columns);
  const ThreadAccumulators accumulators(builder, thread, tile);
  const auto fetch = [&](const Dim& chunk) {
    if_below(builder, chunk, tile.end_chunk, [&](const Dim& inside) {
      left.fetch(inside);
      right.fetch(inside);
    });
  };
  fetch(tile.first_chunk);
  builder.for_range("step", tile.first_chunk, tile.end_chunk, [&](const Dim& chunk) {
    builder.barrier();
    left.publish();
    right.publish();
    builder.barrier();
    fetch(chunk + 1);
    accumulators.add(left, right);
  });
  accumulators.drain(drain);
}

}  // namespace planish::kernels::gpu
