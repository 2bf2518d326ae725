#include "compiler/kernels/row_shuffle.h"

#include "compiler/kernels/evaluator.h"
#include "compiler/kernels/generators.h"

namespace planish::kernels {

using loop::PrimExpr;

namespace {

/// The code for a row is written out in full.
constexpr std::int64_t kLongestShuffledRow = 1024;

/// How far the source of each element of a row lies from that of the first. Empty unless that is the same in all rows.
Extents offsets_in_row(Kernel& kernel) {
  const graph::Value result = kernel.result();
  Shape index;
  for (const Dim& extent : leading_axes(result.shape())) {
    const std::int64_t last = extent.is_constant() ? extent.constant() - 1 : Interval::kHighest;
    index.push_back(Dim::symbol(fmt::format("axis.{}", index.size()), {0, last}));
  }
  const Dim first = kernel.locate(result, joined(index, {0})).second;
  Extents offsets;
  for (std::int64_t column = 0; column < result.dim(-1).constant(); ++column) {
    const Dim offset = kernel.locate(result, joined(index, {column})).second - first;
    if (!offset.is_constant()) return {};
    offsets.push_back(offset.constant());
  }
  return offsets;
}

/// A contiguous load, of at most one vector.
struct LoadedSpan {
  std::int64_t first;
  std::int64_t count;
};

/// The fewest loads that cover `offsets`, in ascending order.
std::vector<LoadedSpan> spans_over(std::span<const std::int64_t> offsets, int lanes) {
  std::vector<LoadedSpan> spans;
  for (const std::int64_t offset : std::set(offsets.begin(), offsets.end())) {
    if (spans.empty() || offset >= spans.back().first + lanes) spans.push_back({offset, 0});
    spans.back().count = offset - spans.back().first + 1;
  }
  return spans;
}

std::span<const std::int64_t> vector_from(const Extents& offsets, std::int64_t column, int lanes) {
  return std::span(offsets).subspan(column, std::min<std::int64_t>(lanes, std::ssize(offsets) - column));
}

}  // namespace

bool is_row_shuffle(Kernel& kernel) {
  const graph::Value result = kernel.result();
  const int lanes = kernel.lanes();
  if (!kernel.group().nodes.empty() || kernel.options().level < 2 || result.rank() == 0 ||
      result.node().op->kind != graph::OpKind::view || result.dtype() == ElementType::boolean ||
      size_of(result.dtype()) > 4 || kernel.output().strides.back() != 1)
    return false;
  const Dim& length = result.dim(-1);
  if (!length.is_constant() || length.constant() < lanes || length.constant() > kLongestShuffledRow) return false;
  const Extents offsets = offsets_in_row(kernel);
  if (offsets.empty() || std::ranges::is_sorted(offsets)) return false;
  std::int64_t loads = 0;
  for (std::int64_t column = 0; column < length.constant(); column += lanes)
    loads += std::ssize(spans_over(vector_from(offsets, column, lanes), lanes));
  return loads <= ceil_div(length.constant(), lanes) * lanes / 2;
}

std::string generate_row_shuffle(Kernel& kernel) {
  loop::Builder& builder = kernel.builder();
  const int lanes = kernel.lanes();
  const Extents offsets = offsets_in_row(kernel);
  const std::int64_t highest = std::ranges::max(offsets);
  const Shape row_axes = leading_axes(kernel.result().shape());
  const std::int64_t rows_per_task = ceil_div(2 * kTaskCycles, std::ssize(offsets));
  for_each_in_tasks(builder, product(row_axes), rows_per_task, [&](const Dim& number, const Dim& /*worker*/) {
    const Shape row = joined(split_number(builder, number, row_axes), {0});
    const PrimExpr from = builder.let(std::apply(loop::address, kernel.locate(kernel.result(), row)), "from");
    const PrimExpr to = builder.let(kernel.output().address(row), "to");
    for (std::int64_t column = 0; column < std::ssize(offsets); column += lanes) {
      const std::span<const std::int64_t> own = vector_from(offsets, column, lanes);
      const std::vector<LoadedSpan> spans = spans_over(own, lanes);
      std::vector<PrimExpr> loaded;
      for (const auto& [first, count] : spans) {
        // Only a load that would pass the row's last source needs a mask.
        const Lanes read{lanes, first + lanes - 1 <= highest ? lanes : count};
        loaded.push_back(builder.let(loop::load(from, loop::ramp(Dim(first), 1, lanes), read.mask())));
      }
      const auto source_of = [&](int lane) {
        const std::int64_t offset = own[std::min<std::size_t>(lane, own.size() - 1)];
        const auto span = std::ranges::upper_bound(spans, offset, {}, &LoadedSpan::first) - 1;
        return static_cast<int>((span - spans.begin()) * lanes + offset - span->first);
      };
      builder.store(to, loop::ramp(Dim(column), 1, lanes), loop::shuffle(loaded, lanes, source_of),
                    Lanes{lanes, std::ssize(own)}.mask());
    }
  });
  return "shuffles";
}

}  // namespace planish::kernels
