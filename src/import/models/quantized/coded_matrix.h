// What every quantised folder's layer comes down to, and how that becomes one tensor of blocks.
#pragma once

#include <optional>

#include "io/tensors/lazy_tensor.h"

namespace planish::importer::models {

enum class CodeKind : std::uint8_t { unsigned_integer, signed_byte, e4m3, e5m2, e2m1 };

/// How many rows and columns share a scale. The last tile of each may be cut short.
struct ScaleTile {
  std::int64_t rows;
  std::int64_t columns;

  friend bool operator==(const ScaleTile&, const ScaleTile&) = default;
};

/// A matrix [outputs, inputs], or a stack of them. An element is scale * (code - zero point) + offset.
struct CodedMatrix {
  io::Place place;  ///< Names the result.
  Extents shape;
  CodeKind kind;
  int bits;
  /// Of any type. Each row's codes lie without gaps, from the lowest bits of the row's first byte on.
  io::LazyTensor codes;
  /// Floats, one for each tile, matrix after matrix.
  io::LazyTensor scales;
  ScaleTile tile;
  /// Unsigned bytes, laid out as the scales are. Integer codes without them or offsets are centred on zero.
  std::optional<io::LazyTensor> zero_points = {};
  /// Of the scales' type and layout.
  std::optional<io::LazyTensor> offsets = {};
  /// The tile of each column, if the columns of one are not consecutive.
  Extents column_tiles = {};
};

struct BlockMatrix {
  /// Of a quantised type, or f32 if no type has blocks that fit.
  io::LazyTensor tensor;
  /// Unless this is empty, column i of the tensor is column input_order[i] of the matrix.
  Extents input_order;
};

/// Reads nothing until the tensor is read.
BlockMatrix as_blocks(CodedMatrix matrix);

/// Code `index` of a row that is laid out as `CodedMatrix::codes` is.
inline unsigned code_at(const std::uint8_t* row, std::int64_t index, int bits) {
  const std::int64_t first = index * bits;
  unsigned window = row[first / 8];
  if (first % 8 + bits > 8) window |= static_cast<unsigned>(row[first / 8 + 1]) << 8;
  return window >> first % 8 & ((1U << bits) - 1);
}

inline const std::uint8_t* bytes_of(const HostTensor& tensor) {
  return reinterpret_cast<const std::uint8_t*>(tensor.buffer().data());
}

}  // namespace planish::importer::models
