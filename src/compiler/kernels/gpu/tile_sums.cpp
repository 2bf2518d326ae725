#include "compiler/kernels/gpu/tile_sums.h"

#include "compiler/kernels/gpu/instructions.h"

namespace planish::kernels::gpu {
namespace {

using loop::PrimExpr;

PrimExpr lanes_of(const PrimExpr& vector, int first, int count) {
  return loop::shuffle({vector}, count, [&](int lane) { return first + lane; });
}

/// Finds the owner that a thread belongs to.
class OwnedSums : public TileSums {
 protected:
  OwnedSums(Kernel& kernel, const Dim& thread, const Tiling& tiling) : builder_(kernel.builder()), tiling_(tiling) {
    const Shape place =
        split_block(builder_, thread / tiling.owner_threads(), {tiling.slices(), tiling.down, tiling.across});
    slice = place[0];
    down_ = place[1];
    across_ = place[2];
  }

  PrimExpr new_sums(ElementType dtype, int count) const {
    return builder_.mutable_variable(loop::literal({dtype, count}, 0), "sum");
  }

  /// Tensor cores leave two neighbours of rows g and g + 8 with thread 4g + t, for each eight columns.
  void add_fragment_pieces(const Dim& thread, const Dim& top, const Dim& side, const PrimExpr& sums) {
    for (int pair = 0; pair < sums.lanes() / 2; ++pair) {
      pieces.push_back({top + thread % kWarpThreads / 4 + pair % 2 * 8, side + pair / 2 * 8 + thread % 4 * 2,
                        lanes_of(sums, 2 * pair, 2)});
    }
  }

  loop::Builder& builder_;
  Tiling tiling_;
  Dim down_;
  Dim across_;
};

/// The rows and the runs of columns of neighbouring threads alternate, so that they read different banks. The left
/// operand's lines run along K, and the right one's along its columns.
class ThreadSums final : public OwnedSums {
 public:
  ThreadSums(Kernel& kernel, const Dim& thread, const Tiling& tiling, ElementType dtype)
      : OwnedSums(kernel, thread, tiling), run_(widest_run(dtype)), runs_(tiling.own_columns / run_) {
    for (int row = 0; row < tiling.own_rows; ++row) {
      for (int run = 0; run < runs_; ++run)
        pieces.push_back({row * tiling.down + down_, (run * tiling.across + across_) * run_, new_sums(dtype, run_)});
    }
  }

  void add(const StagedOperand& left, const StagedOperand& right, const Dim& stage) const override {
    const auto read = [&](const StagedOperand& from, const Dim& outer, const Dim& k) {
      return builder_.let(loop::load(from.memory_of(stage), loop::ramp(from.layout().at(builder_, outer, k), 1, run_)));
    };
    builder_.for_each("k", tiling_.depth / tiling_.slices() / run_, [&](const Dim& step) {
      const Dim first = (step * tiling_.slices() + slice) * run_;
      std::vector<PrimExpr> rows;
      for (std::size_t i = 0; i < pieces.size(); i += runs_) rows.push_back(read(left, pieces[i].row, first));
      for (int k = 0; k < run_; ++k) {
        std::vector<PrimExpr> columns(runs_);
        for (int run = 0; run < runs_; ++run) columns[run] = read(right, pieces[run].column, first + k);
        for (std::size_t i = 0; i < pieces.size(); ++i) {
          const PrimExpr& sums = pieces[i].sums;
          builder_.assign(sums, loop::multiply_add(lanes_of(rows[i / runs_], k, 1), columns[i % runs_], sums));
        }
      }
    });
  }

 private:
  int run_;
  int runs_;  ///< In a row of the thread's own.
};

class WarpSums final : public OwnedSums {
 public:
  WarpSums(Kernel& kernel, const Dim& thread, const Tiling& tiling, const MultiplyInstruction& instruction)
      : OwnedSums(kernel, thread, tiling),
        instruction_(instruction),
        top_(down_ * tiling.own_rows),
        side_(across_ * tiling.own_columns),
        lane_(split_block(builder_, thread % kWarpThreads, {2, 2, 8})) {
    for (int row = 0; row < tiling.own_rows; row += instruction.m) {
      for (int column = 0; column < tiling.own_columns; column += instruction.n) {
        sums_.push_back(new_sums(instruction.accumulator, instruction.m * instruction.n / kWarpThreads));
        add_fragment_pieces(thread, top_ + row, side_ + column, sums_.back());
      }
    }
  }

  void add(const StagedOperand& left, const StagedOperand& right, const Dim& stage) const override {
    const auto read = [&](const StagedOperand& from, const Dim& outer, const Dim& k) {
      const StagedLayout& layout = from.layout();
      const Dim row =
          layout.along_depth ? layout.at(builder_, outer + lane_[2], k) : layout.at(builder_, outer, k + lane_[2]);
      return load_fragments(builder_, loop::address(from.memory_of(stage), row), !layout.along_depth);
    };
    builder_.for_each("k", tiling_.depth / tiling_.slices() / instruction_.k, [&](const Dim& step) {
      const Dim k = (step * tiling_.slices() + slice) * instruction_.k;
      std::vector<std::vector<PrimExpr>> columns;
      for (int column = 0; column < tiling_.own_columns; column += 2 * instruction_.n) {
        const std::vector<PrimExpr> words = read(right, side_ + column + 8 * lane_[0], k + 8 * lane_[1]);
        columns.insert(columns.end(), {{words[0], words[1]}, {words[2], words[3]}});
      }
      auto sums = sums_.begin();
      for (int row = 0; row < tiling_.own_rows; row += instruction_.m) {
        const std::vector<PrimExpr> words = read(left, top_ + row + 8 * lane_[1], k + 8 * lane_[0]);
        for (const auto& column : columns) multiply_in_warp(builder_, instruction_, *sums++, words, column);
      }
    });
  }

 private:
  const MultiplyInstruction& instruction_;
  Dim top_;
  Dim side_;
  Shape lane_;  ///< The two bits of the matrix whose address the thread gives to `load_fragments`, and the row.
  std::vector<PrimExpr> sums_;
};

/// Each of a group's four warps holds sixteen rows, and the tensor cores read both operands from shared memory.
class GroupSums final : public OwnedSums {
 public:
  GroupSums(Kernel& kernel, const Dim& thread, const Tiling& tiling, const MultiplyInstruction& instruction)
      : OwnedSums(kernel, thread, tiling),
        instruction_(instruction),
        sums_(new_sums(instruction.accumulator, instruction.m * tiling.own_columns / tiling.owner_threads())) {
    add_fragment_pieces(thread, down_ * tiling.own_rows + thread / kWarpThreads % 4 * 16, across_ * tiling.own_columns,
                        sums_);
    hold();
  }

  void add(const StagedOperand& left, const StagedOperand& right, const Dim& stage) const override {
    const std::string name = fmt::format("{}__{}_{:d}_{:d}", instruction_.intrinsic, tiling_.own_columns,
                                         !left.layout().along_depth, !right.layout().along_depth);
    builder_.call_on_device({"begin_group_products"});
    for (int k = 0; k < tiling_.depth; k += instruction_.k) {
      builder_.call_on_device({name,
                               {sums_},
                               {describe(left, stage, down_ * tiling_.own_rows, k),
                                describe(right, stage, across_ * tiling_.own_columns, k)}});
    }
    builder_.call_on_device({"commit_group_products"});
  }

  void await(int pending) const override {
    builder_.call_on_device({fmt::format("await_group_products__{}", pending)});
    if (pending == 0) hold();
  }

 private:
  /// The instruction applies the swizzle itself. Eight lines are 1024 bytes from the next eight, and where lines run
  /// along the outer index, all of a chunk's come before those of the next 64 outer indices.
  PrimExpr describe(const StagedOperand& operand, const Dim& stage, const Dim& outer, int k) const {
    constexpr int kLine = 64;
    const bool along_depth = operand.layout().along_depth;
    const auto number = [](int bytes) { return loop::integer_literal({ElementType::u32}, bytes); };
    const PrimExpr start =
        loop::address(operand.memory_of(stage), outer * tiling_.depth + (along_depth ? k : k * kLine));
    return loop::intrinsic("describe_matrix", {ElementType::u64},
                           {start, number(along_depth ? 16 : 2 * kLine * tiling_.depth), number(1024)});
  }

  /// The compiler does not know that the sums change in the background, and must not move their uses across this.
  void hold() const {
    for (int lane = 0; lane < sums_.lanes(); ++lane)
      builder_.call_on_device({"hold_in_register", {}, {lanes_of(sums_, lane, 1)}});
  }

  const MultiplyInstruction& instruction_;
  PrimExpr sums_;
};

}  // namespace

std::unique_ptr<TileSums> TileSums::make(Kernel& kernel, const Dim& thread, const Tiling& tiling,
                                         ElementType operands) {
  const Gpu& gpu = kernel.target().gpu;
  if (tiling.owner == Tiling::Owner::thread)
    return std::make_unique<ThreadSums>(kernel, thread, tiling, accumulator_type(operands));
  if (tiling.owner == Tiling::Owner::warp)
    return std::make_unique<WarpSums>(kernel, thread, tiling, *gpu.tensor_instruction(operands));
  return std::make_unique<GroupSums>(kernel, thread, tiling, *gpu.tensor_instruction(operands, true));
}

void publish_to_tensor_cores(loop::Builder& builder) { builder.call_on_device({"publish_to_tensor_cores"}); }

}  // namespace planish::kernels::gpu
