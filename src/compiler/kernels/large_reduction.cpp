#include "compiler/kernels/large_reduction.h"

#include "compiler/kernels/evaluator.h"
#include "compiler/kernels/generators.h"
#include "ir/graph/ops.h"

namespace planish::kernels {

using graph::Value;
using loop::PrimExpr;

namespace {

constexpr int kStreams = 8;

/// An evaluator that prefetches a few cache lines ahead of each contiguous load.
Evaluator streaming(Kernel& kernel, const Lanes& lanes) {
  Evaluator evaluator(kernel, lanes);
  evaluator.prefetch_bytes = 8 * kCacheLineBytes;
  return evaluator;
}

/// Reduces the last axis. A long row is cut into pieces by its length alone, so threads can share it, and their number
/// does not change the result.
std::string reduce_rows(Kernel& kernel) {
  constexpr std::int64_t kLongestPiece = 16384;
  loop::Builder& builder = kernel.builder();
  const Value x = kernel.anchor()->inputs[0];
  const graph::Reduction kind = kernel.anchor()->get(graph::kReductionAttr);
  const int width = kernel.lanes();
  const Shape rows = leading_axes(x.shape());
  const Dim& length = x.dim(-1);
  const Dim pieces = max(ceil_div(length, kLongestPiece), 1);
  const Dim all = product(rows) * pieces;
  const PrimExpr partial = kernel.scratch(all, 0, x.dtype());
  const PrimExpr identity = identity_of(kind, {x.dtype(), width});

  struct Piece {
    Shape row;
    Dim start;
    Dim length;
  };
  const auto piece_at = [&](const Dim& number) {
    const Dim row = builder.let_index(number / pieces);
    const Dim start = builder.let_index((number - row * pieces) * kLongestPiece, "start");
    return Piece{split_number(builder, row, rows), start, builder.let_index(min(length - start, kLongestPiece))};
  };
  const auto add = [&](const PrimExpr& total, const Piece& piece, const Dim& first, const Lanes& lanes) {
    const PrimExpr term = streaming(kernel, lanes).read(x, joined(piece.row, {piece.start + first + lanes.lane()}));
    builder.assign(total, combine(kind, total, lanes.mask() ? loop::select(lanes.mask(), term, identity) : term));
  };
  const std::int64_t per_task = ceil_div(kTaskCycles, kernel.typical(length));
  for_each_in_tasks(builder, ceil_div(all, kStreams), per_task, [&](const Dim& group, const Dim& worker) {
    // A whole group of pieces goes in step as far as its shortest. Then each is finished alone.
    const Dim count = builder.let_index(min(all - group * kStreams, kStreams), "count");
    const PrimExpr kept = kernel.scratch(std::int64_t{kStreams} * width, worker, x.dtype());
    std::vector<std::pair<Piece, PrimExpr>> streams;
    Dim common = count / kStreams * kLongestPiece;
    for (int i = 0; i < kStreams; ++i) {
      streams.emplace_back(piece_at(group * kStreams + i), builder.mutable_variable(identity, "total"));
      common = builder.let_index(min(common, streams.back().first.length), "common");
    }
    builder.for_each("vector", common / width, [&](const Dim& vector) {
      for (const auto& [piece, total] : streams) add(total, piece, vector * width, {width, width});
    });
    for (std::int64_t i = 0; i < kStreams; ++i)
      builder.store(kept, loop::ramp(Dim(i * width), 1, width), streams[i].second);
    const Dim done = builder.let_index(common / width * width, "done");
    builder.for_each("piece", count, [&](const Dim& i) {
      const Piece piece = piece_at(group * kStreams + i);
      const PrimExpr total = builder.mutable_variable(loop::load(kept, loop::ramp(i * width, 1, width)), "total");
      for_each_vector(builder, builder.let_index(piece.length - done, "rest"), width,
                      [&](const Dim& first, const Lanes& lanes) { add(total, piece, done + first, lanes); });
      builder.store(partial, group * kStreams + i,
                    kind == graph::Reduction::sum ? loop::horizontal_add(total) : loop::horizontal_max(total));
    });
  });
  for_each_in_tasks(builder, product(rows), kTaskCycles, [&](const Dim& row, const Dim& /*worker*/) {
    const PrimExpr total = builder.mutable_variable(identity_of(kind, {x.dtype()}), "total");
    builder.for_each("piece", pieces, [&](const Dim& piece) {
      builder.assign(total, combine(kind, total, loop::load(partial, row * pieces + piece)));
    });
    Evaluator(kernel).finish_anchor(joined(split_number(builder, row, rows), {0}), builder.let(total), {});
  });
  return "streams of rows";
}

/// Keeps the last axis. The input is read row by row, and a strip of totals stays in the cache. Each total takes its
/// terms in the order in which the generic loops would.
std::string reduce_columns(Kernel& kernel) {
  loop::Builder& builder = kernel.builder();
  const Value x = kernel.anchor()->inputs[0];
  const Value reduced = kernel.anchor()->output();
  const graph::Reduction kind = kernel.anchor()->get(graph::kReductionAttr);
  const int width = kernel.lanes();
  const Dim& columns = x.dim(-1);
  const Shape kept = leading_axes(reduced.shape());
  Shape summed = leading_axes(x.shape());
  int last_summed = 0;
  for (int axis = 0; axis < std::ssize(kept); ++axis) {
    if (kept[axis] == summed[axis]) summed[axis] = 1;
    if (summed[axis] != 1) last_summed = axis;
  }
  const Dim rows = std::exchange(summed[last_summed], 1);

  const std::int64_t longest_strip = round_up(kernel.target().l2_bytes / 16 / size_of(x.dtype()), width);
  const Dim groups = builder.let_index(max(product(kept), 1), "groups");
  const Dim worthwhile = min(rows * columns / (8 * kTaskCycles), columns / (8L * width));
  const Dim threads = builder.let_index(max(min(Dim::symbol(kThreads) / groups, worthwhile), 1), "threads");
  const Dim strips = builder.let_index(max(round_up(ceil_div(columns, longest_strip), threads), 1), "strips");
  const Dim strip = builder.let_index(round_up(ceil_div(columns, strips), width), "strip");
  builder.for_threads("task", product(kept) * strips, [&](const Dim& task, const Dim& worker) {
    const PrimExpr totals = kernel.scratch(longest_strip, worker, x.dtype());
    const Shape row = split_number(builder, builder.let_index(task / strips), kept);
    const Dim first = builder.let_index(task % strips * strip, "first");
    const Dim length = builder.let_index(max(min(columns - first, strip), 0), "length");
    const auto place = [&](const Dim& column) { return loop::ramp(column, 1, width); };
    builder.for_each("vector", ceil_div(length, width), [&](const Dim& vector) {
      builder.store(totals, place(vector * width), identity_of(kind, {x.dtype(), width}));
    });
    builder.for_each_index("r", summed, [&](const Shape& outer) {
      const auto add_rows = [&](const Dim& first_row, int count) {
        for_each_vector(builder, length, width, [&](const Dim& column, const Lanes& lanes) {
          Evaluator evaluator = streaming(kernel, lanes);
          Shape index = joined(row, {first + column + lanes.lane()});
          for (std::size_t axis = 0; axis < outer.size(); ++axis) index[axis] += outer[axis];
          PrimExpr total = loop::load(totals, place(column));
          for (int i = 0; i < count; ++i) {
            index[last_summed] = first_row + i;
            total = builder.let(combine(kind, total, evaluator.read(x, index)));
          }
          builder.store(totals, place(column), total);
        });
      };
      builder.for_each("rows", rows / kStreams, [&](const Dim& number) { add_rows(number * kStreams, kStreams); });
      builder.for_range("row", rows / kStreams * kStreams, rows, [&](const Dim& number) { add_rows(number, 1); });
    });
    for_each_vector(builder, length, width, [&](const Dim& column, const Lanes& lanes) {
      Evaluator(kernel).finish_anchor(joined(row, {first + column}), builder.let(loop::load(totals, place(column))),
                                      lanes);
    });
  });
  return "strips of columns";
}

}  // namespace

bool is_large_reduction(const Kernel& kernel) {
  const graph::Node* anchor = kernel.anchor();
  if (!anchor || anchor->op != &ops::kReduce) return false;
  const Value x = anchor->inputs[0];
  const Value reduced = anchor->output();
  constexpr std::int64_t kShortestRow = 256;
  const std::int64_t row = kernel.typical(x.dim(-1));
  const std::int64_t elements = kernel.typical(product(x.shape()));
  const auto outgrows_cache = [&](std::int64_t count) { return count * size_of(x.dtype()) > kernel.target().l2_bytes; };
  if (row < kShortestRow) return false;
  if (x.dim(-1) == reduced.dim(-1)) return outgrows_cache(elements / kernel.typical(product(reduced.shape())) * row);
  return leading_axes(x.shape()) == leading_axes(reduced.shape()) && outgrows_cache(elements) &&
         anchor->get(graph::kReductionAttr) != graph::Reduction::product;
}

std::string generate_large_reduction(Kernel& kernel) {
  const graph::Node& anchor = *kernel.anchor();
  return anchor.inputs[0].dim(-1) == anchor.output().dim(-1) ? reduce_columns(kernel) : reduce_rows(kernel);
}

}  // namespace planish::kernels
