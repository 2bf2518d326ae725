#include "io/tensors/lazy_tensor.h"

#include <bit>
#include <cstring>
#include <numeric>
#include <vector>

#include "io/read_limits.h"

namespace planish::io {
namespace {

void check_name(const Place& place) {
  kNameBytes.check(place.tensor.size(), {place.file});
  if (!is_utf8(place.tensor)) throw bad_file(Cause::bad_name, place, "the name is not UTF-8");
}

// Cuts a stream into aligned runs of whole units, none longer than `most`.
void stream_in_units(const LazyTensor& tensor, std::size_t unit, std::size_t most, const Sink& sink) {
  const std::size_t alignment = is_quantized(tensor.dtype()) ? 1 : std::min(size_of(tensor.dtype()), 8);
  std::vector<std::byte> held;
  tensor.stream([&](Bytes piece) {
    while (!piece.empty()) {
      std::size_t size = std::min(piece.size(), most) / unit * unit;
      if (held.empty() && size > 0 && std::bit_cast<std::uintptr_t>(piece.data()) % alignment == 0) {
        sink(piece.first(size));
      } else {
        size = std::min(piece.size(), most - held.size());
        held.insert(held.end(), piece.data(), piece.data() + size);
        if (held.size() % unit == 0) {
          sink(held);
          held.clear();
        }
      }
      piece = piece.subspan(size);
    }
  });
  PLANISH_CHECK(held.empty());
}

}  // namespace

std::uint64_t checked_byte_size(ElementType dtype, const Extents& shape, const Place& place) {
  kRank.check(shape.size(), place);
  try {
    // Strides are later counted in bytes, so they must fit even where a zero extent empties the tensor.
    Extents nonzero = shape;
    std::ranges::replace(nonzero, std::int64_t{0}, std::int64_t{1});
    const std::uint64_t size = byte_size(dtype, shape);
    if (size == 0 && !is_quantized(dtype)) byte_size(dtype, nonzero);
    return size;
  } catch (const UserError& error) {
    throw bad_file(Cause::wrong_size, place, "{}", error.what());
  }
}

LazyTensor::LazyTensor(const Place& place, ElementType dtype, Extents shape, Producer produce)
    : name_(place.tensor),
      dtype_(dtype),
      shape_(std::move(shape)),
      byte_count_(checked_byte_size(dtype_, shape_, place)),
      produce_(std::move(produce)) {
  check_name(place);
}

LazyTensor::LazyTensor(std::string name, ElementType dtype, Extents shape, Source data)
    : LazyTensor({data.name(), std::move(name)}, dtype, std::move(shape), Producer()) {
  if (data.size() != byte_count_) {
    throw bad_file(Cause::wrong_size, data.place(name_), "wrong size: {} takes {} bytes, but {} are stored",
                   describe(dtype_, shape_), byte_count_, data.size());
  }
  data_ = std::move(data);
}

LazyTensor::LazyTensor(std::string name, const HostTensor& tensor)
    : LazyTensor(std::move(name), tensor.dtype(), tensor.shape(), Source("", tensor.buffer())) {}

LazyTensor LazyTensor::renamed(std::string name) const {
  check_name({data_ ? data_->name() : "", name});
  LazyTensor copy = *this;
  copy.name_ = std::move(name);
  return copy;
}

HostTensor LazyTensor::load() const {
  if (data_) {
    Buffer bytes;
    naming_tensor(name_, [&] { bytes = data_->read(); });
    return {dtype_, shape_, std::move(bytes)};
  }
  HostTensor tensor(dtype_, shape_);
  copy_to(tensor.mutable_data());
  return tensor;
}

void LazyTensor::copy_to(std::byte* out, const Sink& filled) const {
  naming_tensor(name_, [&] {
    if (data_ && byte_count_ > 0) {
      data_->copy_to(out, filled);
      return;
    }
    stream([&](Bytes piece) {
      std::memcpy(out, piece.data(), piece.size());
      filled({out, piece.size()});
      out += piece.size();
    });
  });
}

void LazyTensor::stream(const Sink& sink) const {
  if (byte_count_ == 0) return;
  // Stored data goes in larger pieces, since it needs no copy and the kernel takes large writes faster.
  constexpr std::size_t kStoredPiece = 8 * kPieceBytes;
  if (data_) {
    data_->scan(kStoredPiece - kStoredPiece % info(dtype_).block_bytes, sink);
    return;
  }
  std::uint64_t remaining = byte_count_;
  produce_([&](Bytes piece) {
    PLANISH_CHECK(piece.size() <= remaining);
    remaining -= piece.size();
    if (!piece.empty()) sink(piece);
  });
  PLANISH_CHECK(remaining == 0);
}

LazyTensor transformed(LazyTensor tensor, ElementType dtype, std::function<void(Bytes in, std::byte* out)> transform) {
  const ElementTypeInfo& from = info(tensor.dtype());
  const ElementTypeInfo& to = info(dtype);
  const std::size_t length = std::lcm(from.block_length, to.block_length);
  const std::size_t unit_in = length / from.block_length * from.block_bytes;
  const std::size_t unit_out = length / to.block_length * to.block_bytes;
  const Place place{"", tensor.name()};
  Extents shape = tensor.shape();
  return {place, dtype, std::move(shape),
          [=, tensor = std::move(tensor), transform = std::move(transform)](const Sink& sink) {
            const std::size_t units =
                std::min(kPieceBytes / std::max(unit_in, unit_out), tensor.byte_count() / unit_in);
            Buffer out = Buffer::allocate(units * unit_out);
            stream_in_units(tensor, unit_in, units * unit_in, [&](Bytes piece) {
              transform(piece, out.mutable_data());
              sink(out.bytes().first(piece.size() / unit_in * unit_out));
            });
          }};
}

}  // namespace planish::io
