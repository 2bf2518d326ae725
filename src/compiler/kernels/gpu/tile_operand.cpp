#include "compiler/kernels/gpu/tile_operand.h"

#include "compiler/kernels/gpu/instructions.h"
#include "ir/graph/ops.h"
#include "ir/loop/convert.h"

namespace planish::kernels::gpu {

using loop::PrimExpr;

namespace {

constexpr int kSwizzledLine = 64;
constexpr int kSwizzledPiece = 8;

bool has_runs_of(Kernel& kernel, graph::Value value, int axis, int run) {
  Shape index;
  for (const Dim& extent : value.shape()) {
    const Dim last = std::ssize(index) == axis ? extent / run - 1 : extent - 1;
    const Interval range{0, last.is_constant() ? std::max<std::int64_t>(last.constant(), 0) : Interval::kHighest};
    index.push_back(extent == 1 ? 0 : Dim::symbol(fmt::format("axis.{}", index.size()), range));
  }
  index[axis] *= run;
  const auto [pointer, first] = kernel.locate(value, index);
  const Dim lane = Dim::symbol("lane.", {0, run - 1});
  index[axis] += lane;
  return kernel.is_aligned(pointer) && first % run == 0 && kernel.locate(value, index).second == first + lane;
}

/// Halves wait in registers two to a word.
loop::Type held_type(loop::Type type) {
  return is_half(type.element) && type.lanes > 1 ? loop::Type{ElementType::u32, type.lanes / 2} : type;
}

}  // namespace

void find_run(Kernel& kernel, TileOperand& operand, const Dim& extent) {
  int& run = operand.runs.longest;
  run = widest_run(ElementType::f16);
  while (run > 1 && !(extent % run == 0 && has_runs_of(kernel, operand.value, operand.axis, run))) run /= 2;
}

bool suits_copies(const Kernel& kernel, const TileOperand& operand, ElementType staged) {
  return kernel.target().gpu.kind == DeviceKind::cuda && operand.value && operand.value.dtype() == staged &&
         operand.runs.longest >= widest_run(staged);
}

StagedLayout::StagedLayout(const Tiling& tiling, ElementType staged, int outer_count, bool lines_along_depth)
    : dtype(staged),
      outers(outer_count),
      depth(tiling.depth),
      along_depth(lines_along_depth),
      is_swizzled(tiling.owner == Tiling::Owner::group) {}

int StagedLayout::size() const {
  return outers * depth + (is_swizzled ? 0 : widest_run(dtype) * (along_depth ? outers : depth));
}

Dim StagedLayout::at(loop::Builder& builder, const Dim& outer, const Dim& k) const {
  const Dim& line = along_depth ? outer : k;
  const Dim& place = along_depth ? k : outer;
  if (!is_swizzled) return line * ((along_depth ? depth : outers) + widest_run(dtype)) + place;
  const std::string piece = builder.fresh_name("piece");
  builder.define(piece, PrimExpr(place % kSwizzledLine / kSwizzledPiece) ^ PrimExpr(line % kSwizzledPiece));
  return (place / kSwizzledLine * depth + line) * kSwizzledLine +
         Dim::symbol(piece, {0, kSwizzledPiece - 1}) * kSwizzledPiece + place % kSwizzledPiece;
}

StagedOperand::StagedOperand(Kernel& kernel, const Dim& thread, const TileOperand& operand, const StagedLayout& layout,
                             PrimExpr memory, const Dim& first, Dim depth)
    : KernelWriter(kernel),
      operand_(operand),
      layout_(layout),
      memory_(std::move(memory)),
      depth_(std::move(depth)),
      run_(operand.runs.in_tile(layout.outers, layout.dtype)),
      read_type_{operand.value ? operand.value.dtype() : layout.dtype, run_} {
  const bool along_depth = operand.runs.along_depth;
  const bool keeps_runs = along_depth == layout.along_depth;
  is_copied_ = keeps_runs && run_ == widest_run(layout.dtype) && suits_copies(kernel, operand, layout.dtype);
  const int runs_a_line = (along_depth ? layout.depth : layout.outers) / run_;
  const int lines = along_depth ? layout.outers : layout.depth;
  for (int start = 0; start < lines * runs_a_line; start += kBlockThreads) {
    const Dim number = thread + start;
    const Dim line = number / runs_a_line;
    const Dim run = known_below(builder_, number % runs_a_line, runs_a_line);
    const Dim outer = along_depth ? line : run * run_;
    Share share{.is_real = loop::in_range(line, lines), .k = along_depth ? run * run_ : line};
    for (int i = 0; i < (keeps_runs ? 1 : run_); ++i)
      share.places.push_back(layout.at(builder_, outer + (along_depth ? 0 : i), share.k + (along_depth ? i : 0)));
    // Outer indices beyond the edge repeat the last ones, so they need no test.
    const int step = along_depth ? 1 : run_;
    share.located =
        operand.locate(builder_.let_index(min((first + outer) / step, operand.count / step - 1), "line") * step);
    if (!is_copied_) share.held = builder_.mutable_variable(loop::literal(held_type(read_type_), 0), "next");
    shares_.push_back(std::move(share));
  }
}

bool StagedOperand::is_constant() const { return operand_.value && operand_.value.stage() != graph::ValueStage::run; }

PrimExpr StagedOperand::memory_of(const Dim& stage) const { return loop::address(memory_, stage * layout_.size()); }

StagedOperand::Source StagedOperand::source_of(const Share& share, const Dim& depth) const {
  const graph::Value value = operand_.value;
  const Shape index = operand_.index(share.located, depth);
  const auto [pointer, position] = kernel_.locate(value, ops::broadcast_index(value.shape(), index));
  PrimExpr inside = loop::in_range(depth, depth_);
  for (int axis = 1; operand_.is_padded && axis + 1 < value.rank(); ++axis)
    inside = loop::both(inside, loop::in_range(index[axis], value.dim(axis)));
  return {pointer, position, inside};
}

void StagedOperand::fetch(const Share& share, const Dim& depth, const Dim& stage) const {
  const auto hold = [&](const PrimExpr& numbers) {
    builder_.assign(share.held, loop::bit_cast(builder_.let(numbers), share.held.type()));
  };
  if (!operand_.value) {
    hold(loop::literal(read_type_, 0));
    if_below(builder_, depth / run_, depth_ / run_, [&](const Dim& run) {
      Evaluator evaluator(kernel_);
      hold(operand_.compute(evaluator, share.located, run * run_, run_));
    });
    return;
  }
  const auto [pointer, position, inside] = source_of(share, depth);
  if (is_copied_) {
    // On an H100, padded lines fill faster through L1, and swizzled ones past it.
    copy_async(kernel_, loop::address(memory_of(stage), share.places[0]), loop::address(pointer, position), inside,
               !layout_.is_swizzled);
  } else {
    hold(loop::load(pointer, run_ > 1 ? loop::ramp(position, 1, run_) : PrimExpr(position), inside));
  }
}

void StagedOperand::start(const Dim& chunk, const Dim& stage) const {
  for (const Share& share : shares_)
    builder_.branch(share.is_real, [&] { fetch(share, chunk * layout_.depth + share.k, stage); });
}

void StagedOperand::finish(const Dim& stage) const {
  if (is_copied_) return;
  for (const Share& share : shares_) {
    builder_.branch(share.is_real, [&] {
      const PrimExpr numbers =
          builder_.let(loop::convert(builder_, loop::bit_cast(share.held, read_type_), layout_.dtype));
      if (std::ssize(share.places) < run_) {
        builder_.store(memory_of(stage), loop::ramp(share.places[0], 1, run_), numbers);
        return;
      }
      for (int i = 0; i < run_; ++i)
        builder_.store(memory_of(stage), share.places[i], loop::shuffle({numbers}, 1, [&](int) { return i; }));
    });
  }
}

}  // namespace planish::kernels::gpu
