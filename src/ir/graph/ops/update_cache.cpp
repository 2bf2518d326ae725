#include "ir/graph/update_cache.h"

#include "base/error.h"
#include "ir/graph/reference.h"

namespace planish::ops {

using namespace graph;

namespace {

std::vector<HostTensor> updated_cache_reference(const ReferenceCall& call) {
  const ElementType dtype = call.dtype();
  const HostTensor cache = convert(call.inputs[0], dtype);
  const HostTensor rows = convert(call.inputs[1], dtype);
  const std::span<const std::int64_t> starts = call.inputs[2].values<std::int64_t>();
  const auto axis = call.node.get(kAxisAttr);
  const CacheUpdate mode = call.node.get(kCacheUpdateAttr);
  const Extents shape = call.shape();
  const std::int64_t outer = element_count({shape.begin(), shape.begin() + axis});
  const std::int64_t bytes = element_count({shape.begin() + axis + 1, shape.end()}) * size_of(dtype);
  const std::int64_t capacity = shape[axis];
  HostTensor result(dtype, shape);
  std::byte* next = result.mutable_data();
  for_each_index({outer, capacity}, [&](const Extents& index) {
    const auto copy = [&](const HostTensor& from, std::int64_t position) {
      next = std::copy_n(from.buffer().data() + (index[0] * from.shape()[axis] + position) * bytes, bytes, next);
    };
    const std::int64_t start = std::max<std::int64_t>(starts[index[0] / (outer / std::ssize(starts))], 0);
    const std::int64_t row =
        mode == CacheUpdate::circular ? (index[1] - start % capacity + capacity) % capacity : index[1] - start;
    if (row >= 0 && row < rows.shape()[axis]) {
      copy(rows, row);
    } else if (index[1] < cache.shape()[axis] && (row < 0 || mode != CacheUpdate::append)) {
      copy(cache, index[1]);
    } else {
      next = std::fill_n(next, bytes, std::byte{0});
    }
  });
  return {result};
}

}  // namespace

const OpDef kUpdateCache{
    .name = "update_cache",
    .kind = OpKind::opaque,
    .earliest_stage = ValueStage::run,
    .infer = declared_type,
    .reference = updated_cache_reference,
};

Value update_cache(Value cache, Value rows, Value starts, int axis, const Dim& capacity, CacheUpdate mode) {
  Graph& graph = cache.graph();
  const std::string misfit = fmt::format("cannot update the cache {} with {}", cache.type().str(), rows.type().str());
  if (rows.dtype() != cache.dtype() || rows.rank() != cache.rank()) throw UserError("{}", misfit);
  for (int other = 0; other < cache.rank(); ++other) {
    if (other != axis) graph.require_equal(cache.dim(other), rows.dim(other), misfit);
  }
  if (mode == CacheUpdate::circular) graph.require_at_most(rows.dim(axis), capacity, misfit);
  if (starts.dtype() != ElementType::i64)
    throw UserError("the positions to write at must be i64, not {}", starts.type().str());
  if (starts.dim(0) != 1)
    graph.require_equal(starts.dim(0), axis > 0 ? cache.dim(0) : 1,
                        "each entry of the batch needs a position to write at");
  Shape shape = cache.shape();
  shape[axis] = capacity;
  const Attributes attributes{{kAxisAttr, axis}, {kShapeAttr, shape}, {kCacheUpdateAttr, mode}};
  return graph.add({&kUpdateCache, {cache, rows, starts}, attributes}).output();
}

}  // namespace planish::ops
