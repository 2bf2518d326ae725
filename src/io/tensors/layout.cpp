#include "io/tensors/layout.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/text.h"
#include "io/bytes.h"

namespace planish::io {
namespace {

template <class Word>
void swap_words(Bytes in, std::byte* out) {
  for (std::size_t at = 0; at < in.size(); at += sizeof(Word)) store(out + at, byte_swapped(load<Word>(&in[at])));
}

// The offsets of a block's 16-bit scales. Only the types listed here have a big-endian form in GGUF's own tools.
std::vector<int> scale_offsets(ElementType dtype, const Place& place) {
  switch (dtype) {
    case ElementType::q4_0:
    case ElementType::q8_0: return {0};
    case ElementType::q4_k: return {0, 2};
    case ElementType::q6_k: return {208};
    case ElementType::tq2_0: return {64};
    case ElementType::mxfp4:
    case ElementType::nvfp4: return {};
    default: throw bad_file(Cause::unsupported, place, "{} has no agreed big-endian layout", name_of(dtype));
  }
}

struct StridedAxis {
  std::size_t extent;
  std::size_t stride;          ///< In the storage, in bytes.
  std::size_t dense_stride{};  ///< In the result.
};

// Drops axes of extent 1, and merges adjacent axes that are contiguous with each other. A dense view keeps at most one.
std::vector<StridedAxis> simplified_axes(const Extents& shape, const Extents& strides, std::size_t element) {
  std::vector<StridedAxis> axes;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) continue;
    const StridedAxis axis{static_cast<std::size_t>(shape[i]), static_cast<std::size_t>(strides[i]) * element};
    if (!axes.empty() && axes.back().stride == axis.extent * axis.stride) {
      axes.back() = {axes.back().extent * axis.extent, axis.stride};
    } else {
      axes.push_back(axis);
    }
  }
  for (std::size_t i = axes.size(), dense = element; i-- > 0; dense *= axes[i].extent) axes[i].dense_stride = dense;
  return axes;
}

template <std::size_t kElement>
void copy_box(std::span<const StridedAxis> axes, const std::byte* in, std::byte* out) {
  const StridedAxis axis = axes.front();
  for (std::size_t i = 0; i < axis.extent; ++i, in += axis.stride, out += axis.dense_stride) {
    if (axes.size() == 1) {
      std::memcpy(out, in, kElement);
    } else {
      copy_box<kElement>(axes.subspan(1), in, out);
    }
  }
}

// Halves the longest axis until the box fits the cache, so that a transpose reads and writes whole cache lines.
void gather(std::span<StridedAxis> axes, std::size_t element, const std::byte* in, std::byte* out) {
  std::size_t count = 1;
  for (const StridedAxis& axis : axes) count *= axis.extent;
  if (count <= 1024) {
    static constexpr std::array kCopies{copy_box<1>, copy_box<2>, copy_box<4>, copy_box<8>, copy_box<16>};
    kCopies.at(std::countr_zero(element))(axes, in, out);
    return;
  }
  StridedAxis& longest = *std::ranges::max_element(axes, {}, &StridedAxis::extent);
  const std::size_t whole = longest.extent;
  const std::size_t half = longest.extent = whole / 2;
  gather(axes, element, in, out);
  longest.extent = whole - half;
  gather(axes, element, in + half * longest.stride, out + half * longest.dense_stride);
  longest.extent = whole;
}

// Fills `scratch` with as many slabs of the outermost axis as fit, or goes an axis deeper if not even one does.
void stream_gathered(std::span<StridedAxis> axes, std::size_t element, const std::byte* in, Buffer& scratch,
                     const Sink& sink) {
  const StridedAxis outer = axes.front();
  const std::size_t step = scratch.size() / outer.dense_stride;
  for (std::size_t i = 0; i < outer.extent; i += std::max<std::size_t>(step, 1)) {
    if (step == 0) {
      stream_gathered(axes.subspan(1), element, in + i * outer.stride, scratch, sink);
    } else {
      axes.front().extent = std::min(step, outer.extent - i);
      gather(axes, element, in + i * outer.stride, scratch.mutable_data());
      sink(scratch.bytes().first(axes.front().extent * outer.dense_stride));
    }
  }
  axes.front() = outer;
}

}  // namespace

LazyTensor with_bytes_swapped(LazyTensor tensor, const std::string& file) {
  const ElementType dtype = tensor.dtype();
  const std::size_t block = info(dtype).block_bytes;
  if (is_quantized(dtype)) {
    const std::vector<int> scales = scale_offsets(dtype, {file, tensor.name()});
    return transformed(std::move(tensor), dtype, [=](Bytes in, std::byte* out) {
      std::memcpy(out, in.data(), in.size());
      for (std::size_t at = 0; at < in.size(); at += block) {
        for (const int scale : scales) std::swap(out[at + scale], out[at + scale + 1]);
      }
    });
  }
  switch (info(dtype).kind == ElementKind::complex ? block / 2 : block) {
    case 2: return transformed(std::move(tensor), dtype, swap_words<std::uint16_t>);
    case 4: return transformed(std::move(tensor), dtype, swap_words<std::uint32_t>);
    case 8: return transformed(std::move(tensor), dtype, swap_words<std::uint64_t>);
    default: return tensor;
  }
}

LazyTensor strided(const std::string& name, ElementType dtype, Extents shape, const Extents& strides,
                   std::int64_t offset, const Source& storage) {
  const Place place = storage.place(name);
  const std::uint64_t size = checked_byte_size(dtype, shape, place);
  if (strides.size() != shape.size()) {
    throw bad_file(Cause::wrong_shape, place, "wrong rank: {} extents but {} strides", shape.size(), strides.size());
  }
  if (size == 0) return {name, dtype, std::move(shape), storage.slice(0, 0)};
  const std::size_t element = size_of(dtype);
  std::int64_t last = offset;
  bool inside = offset >= 0;
  for (std::size_t i = 0; i < shape.size() && inside; ++i) {
    std::int64_t reach = 0;
    inside = !__builtin_mul_overflow(shape[i] - 1, strides[i], &reach) && reach >= 0 &&
             !__builtin_add_overflow(last, reach, &last);
  }
  if (!inside || static_cast<std::uint64_t>(last) >= storage.size() / element) {
    throw bad_file(Cause::wrong_size, place,
                   "wrong size: {} with strides [{}] at offset {} leaves its {} bytes of storage",
                   describe(dtype, shape), join(strides, ","), offset, storage.size());
  }
  const Source span = storage.slice(offset * element, (last - offset + 1) * element);
  const std::vector<StridedAxis> axes = simplified_axes(shape, strides, element);
  if (axes.empty() || (axes.size() == 1 && axes[0].stride == element)) return {name, dtype, std::move(shape), span};
  return {place, dtype, std::move(shape), [=](const Sink& sink) {
            // Each piece of a transpose touches the whole input, so these are larger than other pieces.
            Buffer scratch = Buffer::allocate(std::min<std::uint64_t>(size, 32 * kPieceBytes));
            std::vector<StridedAxis> box = axes;
            stream_gathered(box, element, span.read().data(), scratch, sink);
          }};
}

Extents column_major_strides(const Extents& shape) {
  Extents strides(shape.size(), 1);
  for (std::size_t i = 1; i < shape.size(); ++i) strides[i] = strides[i - 1] * shape[i - 1];
  return strides;
}

LazyTensor unpacked(const std::string& name, ElementType dtype, Extents shape, int bits, const Source& packed) {
  const Place place = packed.place(name);
  const std::uint64_t count = checked_byte_size(dtype, shape, place);
  if (packed.size() != packed_size(count, bits)) {
    throw bad_file(Cause::wrong_size, place, "wrong size: {} elements of {} bits take {} bytes, but {} are stored",
                   count, bits, packed_size(count, bits), packed.size());
  }
  const unsigned sign = is_signed_integer(dtype) ? 1U << (bits - 1) : 0;
  return {place, dtype, std::move(shape), [=](const Sink& sink) {
            std::vector<std::byte> out;
            std::uint64_t remaining = count;
            packed.scan(kPieceBytes / 8 * bits, [&](Bytes in) {
              out.resize(std::min<std::uint64_t>(remaining, kPieceBytes));
              for (std::size_t i = 0, bit = 0; i < out.size(); ++i, bit += bits) {
                const unsigned window =
                    std::to_integer<unsigned>(in[bit / 8]) | std::to_integer<unsigned>(in[(bit + bits - 1) / 8]) << 8;
                out[i] = static_cast<std::byte>(((window >> bit % 8 & ((1U << bits) - 1)) ^ sign) - sign);
              }
              remaining -= out.size();
              sink(out);
            });
          }};
}

Sink packing(int bits, Sink sink) {
  return [bits, sink = std::move(sink), held = 0U, held_bits = 0](Bytes in) mutable {
    std::vector<std::byte> out;
    for (const std::byte element : in) {
      held |= (std::to_integer<unsigned>(element) & ((1U << bits) - 1)) << held_bits;
      held_bits += bits;
      if (held_bits < 8) continue;
      out.push_back(static_cast<std::byte>(held));
      held >>= 8;
      held_bits -= 8;
    }
    sink(out);
  };
}

}  // namespace planish::io
