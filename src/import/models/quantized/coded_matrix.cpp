#include "import/models/quantized/coded_matrix.h"

#include <cstring>
#include <numeric>

#include "base/convert.h"
#include "base/dim.h"
#include "base/minifloat.h"
#include "base/parallel.h"
#include "base/quantization.h"
#include "import/models/rows.h"

namespace planish::importer::models {
namespace {

using enum ElementType;

/// Longer blocks would save under 1%, and could not follow a head whose columns a family moves.
constexpr std::int64_t kLongestGroup = 128;
constexpr std::int64_t kMxfp4Group = 32;
constexpr std::int64_t kNvfp4Group = 16;
constexpr unsigned kSignOfByte = 0x80;

bool has_integers(const CodedMatrix& matrix) {
  return matrix.kind == CodeKind::unsigned_integer || matrix.kind == CodeKind::signed_byte;
}

/// The order that brings each tile's columns together. Empty if the tiles would then not be of the usual length.
Extents order_by_tile(const CodedMatrix& matrix) {
  const Extents& tiles = matrix.column_tiles;
  Extents order = row_range(0, std::ssize(tiles));
  std::ranges::sort(order, {}, [&](std::int64_t column) { return std::pair(tiles[column], column); });
  for (std::int64_t i = 0; i < std::ssize(order); ++i) {
    if (tiles[order[i]] != i / matrix.tile.columns) return {};
  }
  return order;
}

ElementType integer_type(const CodedMatrix& matrix, int group) {
  const ElementType scale = is_half(matrix.scales.dtype()) ? matrix.scales.dtype() : f32;
  // No type has seven bits, so such codes take a byte, and keep their own zero point.
  const int bits = matrix.bits == 7 ? 8 : matrix.bits;
  if (matrix.offsets) return group < kSubblockLength ? f32 : affine_type(bits, group, scale, ZeroPoint::offset);
  return affine_type(bits, group, scale,
                     matrix.zero_points || bits != matrix.bits ? ZeroPoint::integer : ZeroPoint::fixed);
}

ElementType block_type(const CodedMatrix& matrix) {
  const std::int64_t columns = matrix.shape.back();
  const auto group = static_cast<int>(std::gcd(std::gcd(matrix.tile.columns, columns), kLongestGroup));
  if (columns % kSubblockLength != 0 || group < kSubblockLength / 2 || !matrix.column_tiles.empty()) return f32;
  if (has_integers(matrix)) return integer_type(matrix, group);
  const ElementType scale = matrix.scales.dtype();
  if (matrix.kind == CodeKind::e4m3 && group >= kSubblockLength)
    return scale == f8e8m0 ? mxfp8 : group == kLongestGroup ? fp8_g128 : fp8_g32;
  if (matrix.kind == CodeKind::e2m1 && scale == f8e8m0 && group >= kMxfp4Group) return mxfp4;
  if (matrix.kind == CodeKind::e2m1 && scale == f8e4m3 && columns % info(nvfp4).block_length == 0) return nvfp4;
  return f32;
}

/// A matrix whose parts have been read, and which writes any of its rows in one type.
class RowWriter {
 public:
  RowWriter(const CodedMatrix& matrix, const Extents& order, ElementType dtype)
      : matrix_(matrix),
        order_(order),
        dtype_(dtype),
        columns_(matrix.shape.back()),
        codes_(read_through(matrix.codes)),
        scales_(read_through(matrix.scales)),
        reals_(convert(scales_, f32)) {
    if (matrix.zero_points) zero_points_ = read_through(*matrix.zero_points);
    if (matrix.offsets) offsets_ = read_through(*matrix.offsets);
    if (dtype == f32) {
      offsets_ = convert(offsets_, f32);
      fill_levels();
    } else if (dtype == nvfp4) {
      check_unsigned_scales();
    } else if (dtype != mxfp4) {
      scales_ = convert(scales_, quantization_of(dtype)->scale_type);
    }
  }

  void write(std::int64_t row, std::uint8_t* out) const {
    const std::int64_t height = matrix_.shape[matrix_.shape.size() - 2];
    const std::int64_t tile_row = row / height * ceil_div(height, matrix_.tile.rows) + row % height / matrix_.tile.rows;
    const std::int64_t first_tile = tile_row * ceil_div(columns_, matrix_.tile.columns);
    const std::int64_t rows = element_count(matrix_.shape) / columns_;
    const std::uint8_t* codes = bytes_of(codes_) + row * (codes_.buffer().size() / rows);
    if (dtype_ == f32) {
      write_reals(codes, first_tile, reinterpret_cast<float*>(out));
    } else if (dtype_ == mxfp4) {
      write_nibbles<kMxfp4Group, 1>(codes, first_tile, out);
    } else if (dtype_ == nvfp4) {
      write_nibbles<kNvfp4Group, 4>(codes, first_tile, out);
    } else {
      write_groups(codes, first_tile, out);
    }
  }

 private:
  void fill_levels() {
    const CodeKind kind = matrix_.kind;
    const Minifloat type(kind == CodeKind::e2m1 ? f4e2m1 : kind == CodeKind::e5m2 ? f8e5m2 : f8e4m3);
    for (unsigned code = 0; code < 1U << matrix_.bits; ++code)
      levels_[code] = has_integers(matrix_) ? static_cast<float>(code ^ sign()) : type.decode(code);
  }

  /// NVFP4's blocks have no room for a scale's sign, and read its NaN as zero.
  void check_unsigned_scales() const {
    for (const float scale : reals_.values<float>()) {
      if (!(scale >= 0))
        throw io::bad_file(io::Cause::malformed, matrix_.place, "it has the scale {}; expected 0 or more", scale);
    }
  }

  /// Flipping the sign bit of a signed code raises it by half its range.
  unsigned sign() const { return matrix_.kind == CodeKind::signed_byte ? kSignOfByte : 0; }

  int zero_point(std::int64_t tile) const {
    if (matrix_.zero_points) return bytes_of(zero_points_)[tile];
    return has_integers(matrix_) && !matrix_.offsets ? 1 << (matrix_.bits - 1) : 0;
  }

  void write_reals(const std::uint8_t* codes, std::int64_t first_tile, float* out) const {
    const std::span<const float> scales = reals_.values<float>();
    const std::span<const float> offsets = offsets_.values<float>();
    const Extents& tiles = matrix_.column_tiles;
    for (std::int64_t i = 0; i < columns_; ++i) {
      const std::int64_t tile = first_tile + (tiles.empty() ? i / matrix_.tile.columns : tiles[i]);
      const float level = levels_[code_at(codes, order_.empty() ? i : order_[i], matrix_.bits)];
      out[i] = (level - static_cast<float>(zero_point(tile))) * scales[tile];
      if (!offsets.empty()) out[i] += offsets[tile];
    }
  }

  /// A block of GGUF's FP4 types has its scales first. Each byte then pairs a code with the one half a group later.
  template <int kGroup, int kGroups>
  void write_nibbles(const std::uint8_t* codes, std::int64_t first_tile, std::uint8_t* out) const {
    for (std::int64_t first = 0; first < columns_; first += std::int64_t{kGroup} * kGroups) {
      for (std::int64_t group = 0; group < kGroups; ++group)
        *out++ = bytes_of(scales_)[first_tile + (first + group * kGroup) / matrix_.tile.columns];
      for (int group = 0; group < kGroups; ++group, codes += kGroup / 2) {
        for (int i = 0; i < kGroup / 4; ++i) {
          const unsigned early = codes[i];
          const unsigned late = codes[i + kGroup / 4];
          *out++ = (early & 0xf) | late << 4;
          *out++ = early >> 4 | (late & 0xf0);
        }
      }
    }
  }

  std::uint8_t* write_zero_point(const Quantization& type, std::int64_t tile, std::uint8_t* out) const {
    const std::int64_t size = type.zero_point_bytes();
    if (type.zero_point == ZeroPoint::integer) *out = zero_point(tile);
    if (type.zero_point == ZeroPoint::offset) std::memcpy(out, bytes_of(offsets_) + tile * size, size);
    return out + size;
  }

  void write_groups(const std::uint8_t* codes, std::int64_t first_tile, std::uint8_t* out) const {
    const Quantization& type = *quantization_of(dtype_);
    const std::int64_t length = info(dtype_).block_length;
    const std::int64_t scale_bytes = size_of(type.scale_type);
    const std::int64_t code_bytes = length * type.bits / 8;
    for (std::int64_t first = 0; first < columns_; first += length, out += code_bytes) {
      const auto tile = [&](std::int64_t i) { return first_tile + (first + i * type.group) / matrix_.tile.columns; };
      for (int i = 0; i < type.scales_in_block(); ++i)
        out = std::copy_n(bytes_of(scales_) + tile(i) * scale_bytes, scale_bytes, out);
      for (int i = 0; i < type.scales_in_block(); ++i) out = write_zero_point(type, tile(i), out);
      if (order_.empty() && type.bits == matrix_.bits) {
        std::transform(codes + first * type.bits / 8, codes + (first + length) * type.bits / 8, out,
                       [flip = sign()](std::uint8_t byte) { return byte ^ flip; });
        continue;
      }
      // Eight codes are whole bytes at any width.
      for (std::int64_t start = 0; start < length; start += 8) {
        std::uint64_t eight = 0;
        for (int i = 0; i < 8; ++i) {
          const std::int64_t column = order_.empty() ? first + start + i : order_[first + start + i];
          eight |= std::uint64_t{code_at(codes, column, matrix_.bits) ^ sign()} << i * type.bits;
        }
        std::memcpy(out + start / 8 * type.bits, &eight, type.bits);
      }
    }
  }

  const CodedMatrix& matrix_;
  const Extents& order_;
  ElementType dtype_;
  std::int64_t columns_;
  HostTensor codes_;
  HostTensor scales_;
  HostTensor reals_;  ///< The scales in f32.
  HostTensor zero_points_;
  HostTensor offsets_;
  std::array<float, 256> levels_{};
};

}  // namespace

BlockMatrix as_blocks(CodedMatrix matrix) {
  Extents order;
  if (!matrix.column_tiles.empty()) {
    CodedMatrix sorted = matrix;
    sorted.column_tiles.clear();
    order = order_by_tile(matrix);
    if (!order.empty() && block_type(sorted) != f32) matrix = std::move(sorted);
    if (!matrix.column_tiles.empty() || std::ranges::is_sorted(order)) order.clear();
  }
  const ElementType dtype = block_type(matrix);
  const auto produce = [matrix, order, dtype](const io::Sink& sink) {
    constexpr std::size_t kWorthAThread = std::size_t{1} << 20;
    const RowWriter writer(matrix, order, dtype);
    HostTensor blocks(dtype, matrix.shape);
    auto* const out = reinterpret_cast<std::uint8_t*>(blocks.mutable_data());
    const std::size_t row_bytes = byte_size(dtype, {matrix.shape.back()});
    share_out(blocks.buffer().size() / row_bytes, kWorthAThread / row_bytes + 1,
              [&](std::size_t first, std::size_t count) {
                for (std::size_t row = first; row < first + count; ++row)
                  writer.write(static_cast<std::int64_t>(row), out + row * row_bytes);
              });
    sink(blocks.buffer().bytes());
  };
  return {{matrix.place, dtype, matrix.shape, produce}, order};
}

}  // namespace planish::importer::models
