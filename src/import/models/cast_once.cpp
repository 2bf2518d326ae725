#include "import/models/cast_once.h"

#include <algorithm>
#include <mutex>

#include "base/dim.h"
#include "base/fork.h"
#include "base/parallel.h"
#include "io/tensors/conversion.h"

namespace planish::importer::models {
namespace {

/// A slice is whole blocks of every type, and so short that `io::cast` starts no threads of its own for it.
constexpr std::int64_t kSliceLength = 32768;
/// The source is held a batch at a time, since all of it can be several times the size of the result.
constexpr std::int64_t kBatchLength = 256 * kSliceLength;

HostTensor cast_in_parallel(const io::LazyTensor& tensor, ElementType dtype, const std::string& file) {
  const ElementType from = tensor.dtype();
  const std::int64_t total = element_count(tensor.shape());
  HostTensor result(dtype, tensor.shape());
  Buffer batch = Buffer::allocate(byte_size(from, {std::min(total, kBatchLength)}));
  std::int64_t done = 0;
  const auto cast_batch = [&](std::int64_t length) {
    std::byte* const out = result.mutable_data() + byte_size(dtype, {done});
    share_out(ceil_div(length, kSliceLength), 1, [&](std::size_t first, std::size_t count) {
      for (std::size_t slice = first; slice < first + count; ++slice) {
        const std::int64_t start = static_cast<std::int64_t>(slice) * kSliceLength;
        const Extents shape{std::min(kSliceLength, length - start)};
        const HostTensor values(from, shape, batch.slice(byte_size(from, {start}), byte_size(from, shape)));
        io::cast({tensor.name(), values}, dtype, file).copy_to(out + byte_size(dtype, {start}));
      }
    });
    done += length;
  };
  std::size_t filled = 0;
  tensor.stream([&](io::Bytes piece) {
    while (!piece.empty()) {
      const std::int64_t length = std::min(total - done, kBatchLength);
      const std::size_t wanted = byte_size(from, {length});
      const io::Bytes taken = piece.first(std::min(piece.size(), wanted - filled));
      std::ranges::copy(taken, batch.mutable_data() + filled);
      filled = (filled + taken.size()) % wanted;
      piece = piece.subspan(taken.size());
      if (filled == 0) cast_batch(length);
    }
  });
  return result;
}

struct KeptResult {
  std::mutex mutex;
  std::optional<HostTensor> elements;
};

}  // namespace

io::LazyTensor cast_once(const io::LazyTensor& tensor, ElementType dtype, const std::string& file) {
  if (tensor.dtype() == dtype) return tensor;
  const auto produce = [=, kept = std::make_shared<KeptResult>()](const io::Sink& sink) {
    {
      const ForkDelay delay;
      const std::scoped_lock lock(kept->mutex);
      if (!kept->elements) kept->elements = cast_in_parallel(tensor, dtype, file);
    }
    sink(kept->elements->buffer().bytes());
  };
  return {io::Place{file, tensor.name()}, dtype, tensor.shape(), produce};
}

}  // namespace planish::importer::models
