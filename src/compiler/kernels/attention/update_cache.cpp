// Writes rows into a KV cache that the caller keeps, in place where it can.
#include "ir/graph/update_cache.h"

#include "compiler/kernels/generators.h"
#include "compiler/kernels/gpu/threads.h"

namespace planish::kernels {

using graph::Value;
using loop::PrimExpr;

std::string generate_cache_update(Kernel& kernel) {
  loop::Builder& builder = kernel.builder();
  const graph::Node& node = *kernel.anchor();
  const auto axis = node.get(graph::kAxisAttr);
  const ops::CacheUpdate mode = node.get(ops::kCacheUpdateAttr);
  const Shape& shape = node.types[0].shape;
  const Dim outer = product(shape, 0, axis);
  const Dim& capacity = shape[axis];
  const Dim inner = product(shape, axis + 1);
  const Dim& old_length = node.inputs[0].shape()[axis];
  const Dim& count = node.inputs[1].shape()[axis];
  const View cache = kernel.operand(node.inputs[0], Kernel::Need::dense);
  const View rows = kernel.operand(node.inputs[1], Kernel::Need::dense);
  const View& result = kernel.output();

  const auto start_of = [&](const Dim& matrix) {
    const Value starts = node.inputs[2];
    Evaluator evaluator(kernel);
    const Dim start =
        evaluator.index(loop::maximum(evaluator.read(starts, {matrix / product(shape, 1, axis)}), Dim(0)));
    return builder.let_index(mode == ops::CacheUpdate::circular ? start % capacity : min(start, capacity), "start");
  };
  // Copies the positions that `span` gives, from a matrix's start, of each matrix. Without a source, it writes zeros.
  struct CopiedSpan {
    Dim to;
    Dim from;
    Dim count;
  };
  const auto copy = [&](const View* source, const Dim& source_length,
                        const std::function<CopiedSpan(const Dim& start)>& span) {
    const auto move = [&](const Dim& matrix, const CopiedSpan& own, const Dim& element, const Lanes& lanes) {
      Evaluator evaluator(kernel, lanes);
      const PrimExpr values = source ? evaluator.load(source->pointer, source->offset + element + lanes.lane() +
                                                                           (matrix * source_length + own.from) * inner)
                                     : loop::literal({node.types[0].dtype}, 0);
      evaluator.store(result.pointer, result.offset + (matrix * capacity + own.to) * inner + element + lanes.lane(),
                      values);
    };
    if (kernel.target().has_gpu()) {
      int width = loop::kWidestAccess / size_of(node.types[0].dtype);
      while (inner % width != 0) width /= 2;
      gpu::for_each_element(builder, {outer, source_length * (inner / width)}, [&](const Shape& index) {
        const CopiedSpan own = span(start_of(index[0]));
        const Dim element = builder.let_index(index[1]) * width;
        builder.branch(loop::less(element, own.count * inner), [&] { move(index[0], own, element, {width, width}); });
      });
      return;
    }
    builder.for_threads("matrix", outer, [&](const Dim& matrix, const Dim& /*worker*/) {
      const CopiedSpan own = span(start_of(matrix));
      for_each_vector(builder, builder.let_index(max(own.count, 0) * inner), kernel.lanes(),
                      [&](const Dim& first, const Lanes& lanes) { move(matrix, own, first, lanes); });
    });
  };

  const auto address_of = [](const View& view) {
    return loop::bit_cast(loop::address(view.pointer, view.offset), {ElementType::i64});
  };
  const PrimExpr is_in_place =
      loop::both(loop::equal(address_of(cache), address_of(result)), loop::equal(old_length, capacity));
  builder.branch(loop::logical_not(is_in_place), [&] {
    const bool appends = mode == ops::CacheUpdate::append;
    const auto kept = [&](const Dim& start) { return min(appends ? start : capacity, old_length); };
    copy(&cache, old_length, [&](const Dim& start) { return CopiedSpan{0, 0, kept(start)}; });
    if (appends || old_length != capacity)
      copy(nullptr, capacity, [&](const Dim& start) { return CopiedSpan{kept(start), 0, capacity - kept(start)}; });
  });
  copy(&rows, count, [&](const Dim& start) { return CopiedSpan{start, 0, min(count, capacity - start)}; });
  if (mode == ops::CacheUpdate::circular)
    copy(&rows, count, [&](const Dim& start) { return CopiedSpan{0, capacity - start, start + count - capacity}; });
  return "rows into a cache";
}

}  // namespace planish::kernels
