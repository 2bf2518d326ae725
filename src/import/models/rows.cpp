#include "import/models/rows.h"

#include "base/order.h"
#include "import/models/names.h"
#include "io/tensors/conversion.h"
#include "ir/graph/reference.h"

namespace planish::importer::models {

using io::LazyTensor;
using io::Sink;

namespace {

/// A tensor of `shape`, each of whose slices along the first axis is `change` of that slice of `tensor`.
LazyTensor slice_by_slice(const LazyTensor& tensor, const Extents& shape,
                          const std::function<void(const HostTensor& slice, const Sink& sink)>& change) {
  return {io::Place{"", tensor.name()}, tensor.dtype(), shape, [=](const Sink& sink) {
            HostTensor slice(tensor.dtype(), Extents(tensor.shape().begin() + 1, tensor.shape().end()));
            const std::size_t size = tensor.byte_count() / tensor.shape()[0];
            std::byte* const held = slice.mutable_data();
            std::size_t filled = 0;
            tensor.stream([&](io::Bytes piece) {
              while (!piece.empty()) {
                const io::Bytes taken = piece.first(std::min(piece.size(), size - filled));
                std::ranges::copy(taken, held + filled);
                piece = piece.subspan(taken.size());
                filled = (filled + taken.size()) % size;
                if (filled == 0) change(slice, sink);
              }
            });
          }};
}

/// Cuts `whole` into `count` runs of equal size, and passes on those that `order` names.
void pass_runs(const HostTensor& whole, std::int64_t count, const Extents& order, const Sink& sink) {
  const io::Bytes bytes = whole.buffer().bytes();
  const std::size_t size = bytes.size() / count;
  Buffer moved = Buffer::allocate(size * order.size());
  std::byte* next = moved.mutable_data();
  for (const std::int64_t run : order) next = std::ranges::copy(bytes.subspan(run * size, size), next).out;
  sink(moved.bytes());
}

}  // namespace

HostTensor read_through(const LazyTensor& tensor) {
  HostTensor copy(tensor.dtype(), tensor.shape());
  std::byte* next = copy.mutable_data();
  tensor.stream([&](io::Bytes piece) { next = std::ranges::copy(piece, next).out; });
  return copy;
}

LazyTensor with_rows(const LazyTensor& tensor, Extents order) {
  Extents shape = tensor.shape();
  shape.at(0) = std::ssize(order);
  return {io::Place{"", tensor.name()}, tensor.dtype(), shape, [=, order = std::move(order)](const Sink& sink) {
            pass_runs(read_through(tensor), tensor.shape()[0], order, sink);
          }};
}

LazyTensor with_expert_rows(const LazyTensor& stack, const Extents& order) {
  Extents shape = stack.shape();
  const std::int64_t rows = std::exchange(shape.at(1), std::ssize(order));
  return slice_by_slice(stack, shape,
                        [=](const HostTensor& expert, const Sink& sink) { pass_runs(expert, rows, order, sink); });
}

LazyTensor with_column_runs(const LazyTensor& matrix, const Extents& order) {
  const std::int64_t runs = std::ssize(order);
  const bool has_whole_blocks = matrix.shape().at(1) / runs % info(matrix.dtype()).block_length == 0;
  return slice_by_slice(has_whole_blocks ? matrix : io::cast(matrix, ElementType::f32), matrix.shape(),
                        [=](const HostTensor& row, const Sink& sink) { pass_runs(row, runs, order, sink); });
}

LazyTensor stacked(const std::vector<LazyTensor>& parts) {
  Extents shape = parts.at(0).shape();
  for (std::size_t i = 1; i < parts.size(); ++i) shape[0] += parts[i].shape()[0];
  return {io::Place{"", parts[0].name()}, parts[0].dtype(), shape, [parts](const Sink& sink) {
            for (const LazyTensor& part : parts) part.stream(sink);
          }};
}

LazyTensor transposed(const LazyTensor& matrices) {
  Extents shape = matrices.shape();
  std::swap(shape.at(shape.size() - 2), shape.back());
  const auto transpose = [last = Extents(shape.end() - 2, shape.end())](const HostTensor& matrix, const Sink& sink) {
    sink(graph::gather_elements(last, matrix, {0, {1, last[0]}}).buffer().bytes());
  };
  if (shape.size() > 2) return slice_by_slice(matrices, shape, transpose);
  return {io::Place{"", matrices.name()}, matrices.dtype(), shape,
          [=](const Sink& sink) { transpose(read_through(matrices), sink); }};
}

LazyTensor reshaped(const LazyTensor& tensor, Extents shape) {
  return {io::Place{"", tensor.name()}, tensor.dtype(), std::move(shape),
          [tensor](const Sink& sink) { tensor.stream(sink); }};
}

LazyTensor mapped(const LazyTensor& tensor, float (*function)(float)) {
  return transformed(io::cast(tensor, ElementType::f32), ElementType::f32, [function](io::Bytes in, std::byte* out) {
    const std::span values(reinterpret_cast<const float*>(in.data()), in.size() / sizeof(float));
    std::ranges::transform(values, reinterpret_cast<float*>(out), function);
  });
}

LazyTensor with_stem(const LazyTensor& tensor, const std::string& stem) {
  std::string name = tensor.name();
  const std::string old = stem_of(name);
  return tensor.renamed(name.replace(name.rfind(old), old.size(), stem));
}

Extents row_range(std::int64_t first, std::int64_t count, std::int64_t step) {
  Extents order(count);
  for (std::int64_t i = 0; i < count; ++i) order[i] = first + i * step;
  return order;
}

Extents rows_of_groups(std::int64_t groups, std::int64_t period, std::int64_t first, std::int64_t count) {
  Extents order;
  for (std::int64_t group = 0; group < groups; ++group)
    std::ranges::copy(row_range(group * period + first, count), std::back_inserter(order));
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
       {std::pair(0L, queries), {queries, head_length}, {queries + head_length, head_length}})
    std::ranges::copy(rows_of_groups(kv_heads, queries + 2 * head_length, first, count), std::back_inserter(order));
  return with_rows(tensor, order);
}

LazyTensor flatten_taps(const LazyTensor& tensor, const io::Settings& /*keys*/) {
  const Extents& shape = tensor.shape();
  if (!lists("ssm_conv1d shortconv.conv", stem_of(tensor.name())) || shape.size() != 3 ||
      std::min(shape[1], shape[2]) != 1)
    return tensor;
  return reshaped(tensor, {shape[0], shape[1] * shape[2]});
}

std::vector<LazyTensor> split_gates(const LazyTensor& tensor, const io::Settings& /*keys*/) {
  const std::string stem = stem_of(tensor.name());
  const bool is_stack = stem == "ffn_gate_up_exps";
  const std::size_t axis = is_stack ? 1 : 0;
  if ((!is_stack && stem != "ffn_gate_up") || tensor.shape().size() != axis + 2 || tensor.shape()[axis] % 2 != 0)
    return {tensor};
  const std::int64_t length = tensor.shape()[axis] / 2;
  const auto half = [&](const std::string& name, std::int64_t first) {
    const Extents rows = row_range(first, length);
    return is_stack ? with_stem(with_expert_rows(tensor, rows), name + "_exps")
                    : with_stem(with_rows(tensor, rows), name);
  };
  return {half("ffn_gate", 0), half("ffn_up", length)};
}

}  // namespace planish::importer::models
