// How the codes of a sub-block lie in a packed block, for each `Coding`: the packing, and the code that unpacks it.
#pragma once

#include <memory>

#include "base/quantization.h"
#include "compiler/kernels/kernel.h"
#include "io/bytes.h"
#include "io/quant/block_parts.h"

namespace planish::kernels {

/// A dot group is four codes that are consecutive in K, which one lane of a byte instruction multiplies at once.
inline constexpr int kCodesInDotGroup = 4;
inline constexpr int kDotGroupsInSubblock = kSubblockLength / kCodesInDotGroup;
inline constexpr std::uint32_t kEachByte = 0x01010101;

/// Writes the fields of one column. Every field of a block is an array with an element for each of `width` columns, so
/// a field's place counts the bytes that one column has before it.
struct FieldWriter {
  std::byte* start;
  std::int64_t width;
  std::int64_t column;

  FieldWriter from(std::int64_t place) const { return {start + place * width, width, column}; }
  /// The element of the field at `place`, whose elements have `size` bytes.
  std::byte* element(std::int64_t place, std::int64_t size) const { return start + place * width + column * size; }
  template <class Field>
  void write(std::int64_t place, Field value) const {
    io::store(element(place, sizeof value), value);
  }
};

/// Reads those fields for `lanes` columns, from `column` on.
struct FieldReader {
  Kernel& kernel;
  loop::PrimExpr block;
  std::int64_t width;
  Dim column;
  int lanes;
  Dim start = 0;  ///< The place in the block that other places count from.

  FieldReader from(const Dim& place) const { return {kernel, block, width, column, lanes, start + place}; }
  loop::PrimExpr read(ElementType dtype, const Dim& place) const;
};

/// The fields that hold one sub-block's codes: its own, and those that the sub-blocks of its block share.
struct CodeFields {
  FieldReader own;
  FieldReader shared;
  Dim subblock;
};

/// Gives a u32 for each lane, with the four codes of a dot group. Neighbouring dot groups may share work, so they
/// should be asked for in order, and must be asked for in one scope of the generated code.
using CodeReader = std::function<loop::PrimExpr(const Dim& dot_group)>;

/// Sizes are those of one column.
class CodeFormat {
 public:
  virtual ~CodeFormat() = default;

  virtual std::int64_t own_bytes() const = 0;
  virtual std::int64_t shared_bytes() const { return 0; }
  /// How many bits of a sub-block's own fields hold no codes, and so can hold its subscales.
  virtual int spare_bits() const { return 0; }

  virtual void pack(const io::BlockParts& parts, std::int64_t subblock, unsigned spare,
                    const FieldWriter& own) const = 0;
  virtual void pack_shared(const io::BlockParts& /*parts*/, const FieldWriter& /*shared*/) const {}

  virtual CodeReader reader(const CodeFields& fields) const = 0;
  /// The spare bits as a u32, if there are any.
  virtual loop::PrimExpr spare(const FieldReader& /*own*/) const { return {}; }
  /// Code `k` as an i8 for each lane, if it is a field of its own. Otherwise no expression.
  virtual loop::PrimExpr lone_code(const FieldReader& /*own*/, int /*k*/) const { return {}; }
};

/// Codes of `bits` bits in planes of 8, 4, 2 and 1 bits. Each byte is stored with the bits of `flipped` inverted, and
/// each code is read `rise` bits higher than it was given.
std::unique_ptr<CodeFormat> codes_in_planes(int bits, std::uint8_t flipped, int rise);
/// Codes of 8 bits, each of which is a field.
std::unique_ptr<CodeFormat> codes_in_bytes();
/// Codes of 0, 1 and 2 in 13 words for a block of kLongestBlock.
std::unique_ptr<CodeFormat> codes_in_trits();
/// The indices and flags of `dtype`, which has a `PointGrid`.
std::unique_ptr<CodeFormat> codes_in_grid(ElementType dtype);

inline loop::PrimExpr as_u32(std::int64_t number) { return loop::integer_literal({ElementType::u32}, number); }

/// The bits of the u32 `word` that `mask` covers once it is shifted up by `from`, moved so that they start at `to`.
loop::PrimExpr moved_bits(const loop::PrimExpr& word, const Dim& from, std::uint32_t mask, int to = 0);

}  // namespace planish::kernels
