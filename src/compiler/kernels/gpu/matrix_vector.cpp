// A block takes a few panels of columns, and whole warps share out the steps of each panel along K. They meet only
// once, at the end, to add up their sums. This file has the threads and the loops, and panel_arithmetic.h the
// arithmetic.
#include "compiler/kernels/gpu/matrix_vector.h"

#include <bit>

#include "compiler/kernels/gpu/absorption.h"
#include "compiler/kernels/gpu/generators.h"
#include "compiler/kernels/gpu/instructions.h"
#include "compiler/kernels/gpu/panel_arithmetic.h"
#include "compiler/kernels/gpu/threads.h"
#include "ir/graph/stored_weights.h"
#include "ir/loop/convert.h"

namespace planish::kernels::gpu {
namespace {

using graph::Value;
using loop::PrimExpr;

/// The most threads in a block.
constexpr Knob<int> kBlockThreadsKnob{"block_threads"};
/// How many blocks to make for each of the GPU's units. Each block prepares the activations anew.
constexpr Knob<int> kBlocksPerUnitKnob{"blocks_per_unit"};
/// The 16-byte loads of weights that a thread issues together.
constexpr Knob<int> kLoadsKnob{"loads"};
/// The weights that each unit asks for while the kernel before still runs.
constexpr Knob<int> kPrefetchKibKnob{"prefetch_kib"};
/// The most rows that do not go to the tiles.
constexpr Knob<int> kFewRowsKnob{"few_rows"};

constexpr int kFewRows = 8;
constexpr int kUsualLoads = 8;
/// The most rows that share one pass over the weights.
constexpr int kMostRowsTogether = 4;
/// Two blocks of this size fit a unit with 64 registers a thread.
constexpr int kLargeBlock = 512;
/// This size leaves 80 registers, which a product needs with its partner.
constexpr int kMediumBlock = 384;

Value experts_of(const graph::Node& node) {
  return ops::reads_stored_weights(node) ? ops::stored_weights_of(node).experts : Value();
}

class MatrixVector : KernelWriter {
 public:
  MatrixVector(Kernel& kernel, Value matrix)
      : KernelWriter(kernel),
        gpu_(kernel.target().gpu),
        matrix_(matrix),
        experts_(experts_of(*kernel.anchor())),
        row_axes_(leading_axes(kernel.anchor()->output().shape())),
        columns_(kernel.anchor()->output().dim(-1).constant()),
        arithmetic_(panel_arithmetic(kernel, matrix, gpu_.shared_bytes - kSumsBytes)),
        shape_(arithmetic_->shape()),
        panels_(ceil_div(columns_, shape_.width())),
        steps_(kernel.anchor()->inputs[0].dim(-1).constant() / shape_.step) {
    const bool has_partner = kernel.group().partner != nullptr;
    const int usual_threads = has_partner ? kMediumBlock : kLargeBlock;
    const int most_threads = gpu_.has_warps()
                                 ? kernel.choose(kBlockThreadsKnob, usual_threads,
                                                 {kBlockThreads, kMediumBlock, kLargeBlock, 2 * kLargeBlock})
                                 : kBlockThreads;
    const int most_warps = most_threads / kWarpThreads;
    const int blocks = gpu_.units * kernel.choose(kBlocksPerUnitKnob, 1, {2, 4});
    block_panels_ = std::min<std::int64_t>(ceil_div(panels_, blocks), most_warps);
    // Unrolled steps should divide the usual depths. With a partner, the loads of two matrices take their place.
    const auto warps = static_cast<std::uint32_t>(most_warps / block_panels_);
    const int in_warp = kWarpThreads / shape_.across;
    team_ = in_warp * std::min<std::int64_t>(has_partner ? warps : std::bit_floor(warps), ceil_div(steps_, in_warp));
    loads_ = kernel.choose(kLoadsKnob, kUsualLoads, {4, 16});
    if (gpu_.kind == DeviceKind::cuda) {
      const std::int64_t bytes = std::int64_t{1024} * kernel.choose(kPrefetchKibKnob, 72, {144, 36, 216, 0});
      prefetched_bytes_ = bytes * gpu_.units / panels_;
    }
  }

  std::string describe() const {
    const passes::Group& group = kernel_.group();
    return fmt::format("matrix-vector, {}, teams of {}{}{}", arithmetic_->describe(), team_,
                       group.prologue.empty() ? "" : ", with its norm", group.partner ? ", with its partner" : "");
  }

  void multiply_single_rows() { launch({product(row_axes_), 1, {matrix_}}); }

  void multiply_few_rows() {
    const passes::Group& group = kernel_.group();
    const Dim rows = product(row_axes_);
    const std::int64_t row_bytes = arithmetic_->shared_bytes() + sums_in_row() * size_of(ElementType::f32);
    const std::int64_t together =
        rows.is_constant() ? even_share(rows.constant(), kMostRowsTogether) : kMostRowsTogether;
    const auto fitting = static_cast<int>(std::min(together, gpu_.shared_bytes / row_bytes));
    RowsToMultiply single{1, 1, {matrix_}, true};
    if (group.partner) single.matrices.push_back(ops::stored_weights_of(*group.partner).matrix);
    const PrimExpr is_single = group.is_absorbed ? loop::boolean(false) : loop::equal(rows, Dim(1));
    builder_.branch(is_single, [&] { launch(single); }, [&] { launch({rows, fitting, {matrix_}}); });
  }

 private:
  /// The most shared memory that the sums of one row take.
  static constexpr std::int64_t kSumsBytes = 4096;

  /// What one launch computes. A thread has a total for each matrix, and within that for each of its block's rows.
  struct RowsToMultiply {
    Dim rows;
    int together;                 ///< In one block. A row's bits do not depend on it.
    std::vector<Value> matrices;  ///< The anchor's, and then its partner's.
    bool has_prologue = false;
  };

  std::int64_t panel_threads() const { return team_ * shape_.across; }
  std::int64_t threads() const { return block_panels_ * panel_threads(); }
  /// How many members of a team add up their sums in registers, and how many sums are left for each column then.
  int members_in_warp() const { return gpu_.has_warps() ? kWarpThreads / shape_.across : 1; }
  std::int64_t parts() const { return team_ / members_in_warp(); }
  std::int64_t block_columns() const { return block_panels_ * shape_.width(); }
  std::int64_t sums_in_row() const { return parts() * block_columns(); }

  /// The steps whose loads a thread issues together.
  std::int64_t unrolled(const RowsToMultiply& work) const {
    const std::int64_t wanted = work.together > 1 ? 1 : loads_ / (shape_.loads * std::ssize(work.matrices));
    return std::clamp<std::int64_t>(wanted, 1, ceil_div(steps_, team_));
  }

  void launch(const RowsToMultiply& work) {
    // Blocks that read the same weights are neighbours, so that all but one find them in L2.
    const Shape grid{ceil_div(panels_, block_panels_),
                     builder_.let_index(min(ceil_div(work.rows, work.together), INT32_MAX - 1))};
    const auto body = [&](const Dim& block, const Dim& thread) {
      const Shape place = split_block(builder_, block, grid);
      const Dim own_panel = known_below(builder_, thread / panel_threads(), block_panels_);
      const Dim in_panel = known_below(builder_, thread % panel_threads(), panel_threads());
      const Dim member = known_below(builder_, in_panel / shape_.across, team_);
      // Threads beyond the last panel or row repeat it, and their sums are dropped.
      const Dim panel = builder_.let_index(min(place[0] * block_panels_ + own_panel, panels_ - 1), "panel");
      const Dim side = known_below(builder_, thread % shape_.across, shape_.across);
      std::vector<Shape> indices(work.together);
      for (int row = 0; row < work.together; ++row) {
        const Dim number = builder_.let_index(min(place[1] * work.together + row, work.rows - 1));
        indices[row] = split_number(builder_, number, row_axes_);
      }
      if (experts_) await_earlier_kernels(kernel_);
      const Dim expert = experts_ ? Evaluator(kernel_).read_position(experts_, indices[0], matrix_.dim(0)) : 0;
      std::optional<Prologue> prologue;
      if (work.has_prologue) prologue.emplace(kernel_, thread, threads()).prefetch();
      std::vector<ThreadColumns> columns;
      for (const Value matrix : work.matrices) {
        columns.push_back({matrix, expert, panel, side});
        prefetch(columns.back(), in_panel, prefetched_bytes_ / std::ssize(work.matrices));
      }
      if (!experts_) await_earlier_kernels(kernel_);
      if (prologue) prologue->compute();
      arithmetic_->prepare(indices, thread, threads());
      const std::vector<PrimExpr> totals = multiply(work, columns, member);
      finish(work, share(totals, member, (own_panel * shape_.across + side) * shape_.lanes), thread, place);
      kernel_.substitutes.clear();
    };
    const bool is_light = work.together == 1 && shape_.is_light && threads() <= kLargeBlock &&
                          unrolled(work) * shape_.loads * std::ssize(work.matrices) <= kUsualLoads;
    builder_.launch(product(grid), threads(), body, {.resident_blocks = is_light ? 2 : 1});
  }

  /// Asks for the start of the panel, which keeps the memory busy between this kernel and the one before.
  void prefetch(const ThreadColumns& columns, const Dim& in_panel, std::int64_t bytes) {
    bytes = std::min(bytes, arithmetic_->panel_bytes());
    if (bytes > 0) prefetch_together(kernel_, arithmetic_->panel_start(columns), bytes, in_panel, panel_threads());
  }

  /// The totals over this member's steps.
  std::vector<PrimExpr> multiply(const RowsToMultiply& work, const std::vector<ThreadColumns>& columns,
                                 const Dim& member) {
    std::vector<PrimExpr> totals(columns.size() * work.together);
    for (PrimExpr& total : totals)
      total = builder_.mutable_variable(loop::literal({ElementType::f32, shape_.lanes}, 0), "total");
    const auto add_step = [&](const Dim& step, const PrimExpr& counts) {
      auto total = totals.begin();
      for (const ThreadColumns& of_matrix : columns) {
        std::vector<PrimExpr> sums(total, total + work.together);
        arithmetic_->multiply(of_matrix, step, sums);
        for (const PrimExpr& sum : sums) {
          builder_.assign(*total, loop::select(counts, sum, *total));
          ++total;
        }
      }
    };
    const std::int64_t stride = unrolled(work) * team_;
    // As a symbol, the count keeps the printer from asking to unroll this loop too.
    const Dim rounds = known_below(builder_, ceil_div(steps_ - member, stride), ceil_div(steps_, stride) + 1);
    builder_.for_each("round", rounds, [&](const Dim& round) {
      for (std::int64_t first = 0; first < stride; first += team_) {
        const Dim step = round * stride + first + member;
        if (first == 0 || steps_ % stride == 0) {
          add_step(known_below(builder_, step, steps_), loop::boolean(true));
        } else {
          // A step beyond the last is computed and dropped, since a branch would keep its loads from the others.
          add_step(known_below(builder_, min(step, steps_ - 1), steps_), loop::less(step, Dim(steps_)));
        }
      }
    });
    return totals;
  }

  /// Returns the block's sums in shared memory, as [totals, parts, columns].
  PrimExpr share(std::vector<PrimExpr> totals, const Dim& member, const Dim& column) {
    const PrimExpr sums =
        builder_.array(ElementType::f32, std::ssize(totals) * sums_in_row(), loop::LocalArray::Scope::block);
    for (PrimExpr& total : totals) {
      for (int distance = 1; distance < members_in_warp(); distance *= 2)
        total = builder_.let(total + exchange_in_warp(builder_, total, distance * shape_.across));
    }
    builder_.branch(loop::equal(member % members_in_warp(), Dim(0)), [&] {
      const Dim first = builder_.let_index(member / members_in_warp()) * block_columns() + column;
      for (std::int64_t row = 0; row < std::ssize(totals); ++row)
        builder_.store(sums, loop::ramp(first + row * sums_in_row(), 1, shape_.lanes), totals[row]);
    });
    builder_.barrier();
    return sums;
  }

  /// A thread adds the parts of each result, and applies the epilogue.
  void finish(const RowsToMultiply& work, const PrimExpr& sums, const Dim& thread, const Shape& place) {
    const auto add_parts = [&](const Dim& number, const Dim& column) {
      const PrimExpr total = builder_.mutable_variable(loop::real(0), "total");
      builder_.for_each("part", parts(), [&](const Dim& part) {
        builder_.assign(total, total + loop::load(sums, number * sums_in_row() + part * block_columns() + column));
      });
      return builder_.let(loop::convert(builder_, total, kernel_.anchor()->output().dtype()));
    };
    const auto finish_one = [&](const Dim& number) {
      const Dim own_row = number / block_columns();
      const Dim own_column = known_below(builder_, number % block_columns(), block_columns());
      const PrimExpr result = add_parts(own_row, own_column);
      if (work.matrices.size() > 1) {
        const PrimExpr other = add_parts(work.together + own_row, own_column);
        kernel_.substitutes[kernel_.group().partner->output()] = [=](Evaluator&, const Shape&) {
          return PrimExpr(other);
        };
      }
      if_below(builder_, place[1] * work.together + own_row, work.rows, [&](const Dim& row) {
        if_below(builder_, place[0] * block_columns() + own_column, columns_, [&](const Dim& column) {
          Evaluator(kernel_).finish_anchor(joined(unflatten(row, row_axes_), {column}), result, {});
        });
      });
    };
    const std::int64_t count = work.together * block_columns();
    builder_.for_each("round", ceil_div(count, threads()),
                      [&](const Dim& round) { if_below(builder_, round * threads() + thread, count, finish_one); });
  }

  const Gpu& gpu_;
  Value matrix_;
  Value experts_;
  Shape row_axes_;
  std::int64_t columns_;
  std::unique_ptr<PanelArithmetic> arithmetic_;
  PanelShape shape_;
  std::int64_t panels_;
  std::int64_t steps_;
  std::int64_t block_panels_;
  std::int64_t team_;  ///< The threads that share out the steps of a column.
  int loads_;
  std::int64_t prefetched_bytes_ = 0;  ///< Of each panel.
};

}  // namespace

bool suits_matrix_vector(const Kernel& kernel) {
  const graph::Node& node = *kernel.anchor();
  if (node.op != &ops::kMatmul || !is_tiled(node, kernel.options()) || !ops::multiplies_by_weights(node)) return false;
  const Value matrix = node.inputs[1];
  const ElementType dtype = node.inputs[0].dtype();
  if ((dtype != ElementType::f32 && !is_half(dtype)) || !product(matrix.shape()).is_constant() ||
      product(matrix.shape(), 0, matrix.rank() - 2) != 1)
    return false;
  // Blocks do not split K, so a deep product needs the columns to fill the GPU.
  constexpr std::int64_t kShallow = 2048;
  constexpr std::int64_t kColumnsPerUnit = 8;
  return kernel.typical(product(leading_axes(node.output().shape()))) <= kFewRows &&
         (matrix.dim(-2).constant() <= kShallow ||
          matrix.dim(-1).constant() >= kColumnsPerUnit * kernel.target().gpu.units);
}

std::string generate_matrix_vector(Kernel& kernel, Value matrix, const std::function<std::string()>& generate_tiles) {
  const Dim rows = product(leading_axes(kernel.anchor()->output().shape()));
  if (experts_of(*kernel.anchor())) {
    MatrixVector by_expert(kernel, matrix);
    by_expert.multiply_single_rows();
    return by_expert.describe() + ", by expert";
  }
  const int few = provably_at_most(rows, 1) ? 1 : kernel.choose(kFewRowsKnob, kFewRows, {4, 16, 32});
  std::string of_few;
  std::string of_many;
  const auto generate_few = [&] {
    MatrixVector few_rows(kernel, matrix);
    few_rows.multiply_few_rows();
    of_few = few_rows.describe();
  };
  kernel.builder().branch(loop::less(rows, Dim(few + 1)), generate_few, [&] { of_many = generate_tiles(); });
  return of_few.empty() || of_many.empty() ? of_few + of_many : fmt::format("{}; or {}", of_few, of_many);
}

}  // namespace planish::kernels::gpu
