#include "import/models/rows.h"

#include <numeric>

#include "base/order.h"
#include "import/models/names.h"
#include "ir/graph/reference.h"

namespace planish::importer::models {

using io::LazyTensor;
using io::Sink;

HostTensor read_through(const LazyTensor& tensor) {
  HostTensor copy(tensor.dtype(), tensor.shape());
  std::byte* next = copy.mutable_data();
  tensor.stream([&](io::Bytes piece) { next = std::ranges::copy(piece, next).out; });
  return copy;
}

LazyTensor with_rows(const LazyTensor& tensor, Extents order) {
  Extents shape = tensor.shape();
  const std::uint64_t row_bytes = tensor.byte_count() / shape.at(0);
  shape[0] = std::ssize(order);
  return {io::Place{"", tensor.name()}, tensor.dtype(), shape, [=, order = std::move(order)](const Sink& sink) {
            const HostTensor whole = read_through(tensor);
            HostTensor moved(tensor.dtype(), shape);
            std::byte* next = moved.mutable_data();
            for (const std::int64_t row : order)
              next = std::ranges::copy(whole.buffer().slice(row * row_bytes, row_bytes).bytes(), next).out;
            sink(moved.buffer().bytes());
          }};
}

LazyTensor stacked(const std::vector<LazyTensor>& parts) {
  Extents shape = parts.at(0).shape();
  for (std::size_t i = 1; i < parts.size(); ++i) shape[0] += parts[i].shape()[0];
  return {io::Place{"", parts[0].name()}, parts[0].dtype(), shape, [parts](const Sink& sink) {
            for (const LazyTensor& part : parts) part.stream(sink);
          }};
}

LazyTensor transposed(const LazyTensor& matrix) {
  const Extents shape{matrix.shape().at(1), matrix.shape().at(0)};
  return {io::Place{"", matrix.name()}, matrix.dtype(), shape, [=](const Sink& sink) {
            sink(graph::gather_elements(shape, read_through(matrix), {0, {1, shape[0]}}).buffer().bytes());
          }};
}

Extents row_range(std::int64_t first, std::int64_t count) {
  Extents order(count);
  std::iota(order.begin(), order.end(), first);
  return order;
}

Extents interleaved_to_halves(std::int64_t rows, std::int64_t head_length, std::int64_t rotated) {
  Extents order = row_range(0, rows);
  for (std::int64_t head = 0; head + head_length <= rows; head += head_length) {
    for (std::int64_t i = 0; i < rotated; ++i) order[head + i % 2 * (rotated / 2) + i / 2] = head + i;
  }
  return order;
}

LazyTensor interleave_pairs(const LazyTensor& tensor, const io::Settings& keys) {
  if (const std::string stem = stem_of(tensor.name()); stem != "attn_q" && stem != "attn_k") return tensor;
  const Extents order =
      interleaved_to_halves(tensor.shape()[0], keys.count("attention.key_length"), keys.count("rope.dimension_count"));
  return with_rows(tensor, inverse_order(order));
}

LazyTensor ungroup_heads(const LazyTensor& tensor, const io::Settings& keys) {
  if (tensor.name().find("attn_qkv.") == std::string::npos) return tensor;
  const std::int64_t heads = keys.count("attention.head_count");
  const std::int64_t kv_heads = keys.count("attention.head_count_kv", heads);
  const std::int64_t head_length = tensor.shape()[0] / (heads + 2 * kv_heads);
  if (heads % kv_heads != 0 || tensor.shape()[0] % (heads + 2 * kv_heads) != 0) return tensor;
  const std::int64_t queries = heads / kv_heads * head_length;
  Extents order;
  for (const auto& [first, count] :
       {std::pair(0L, queries), {queries, head_length}, {queries + head_length, head_length}}) {
    for (std::int64_t group = 0; group < kv_heads; ++group)
      std::ranges::copy(row_range(group * (queries + 2 * head_length) + first, count), std::back_inserter(order));
  }
  return with_rows(tensor, order);
}

}  // namespace planish::importer::models
