// Codes that are points of a grid. No exact form without a table is nearly as small as an index, so kernels look each
// point up: with permutations where the CPU has those for words and the grid is small, and otherwise with a load for
// each lane.
//
// A sub-block holds the lowest bytes of its indices, then a word of flags if most elements have their own, and then the
// extras: the indices' higher bits, flags that elements share, and spare bits. The word of flags has the four of each
// dot group at one bit of its four bytes. Where every eighth flag is a parity, the extras take the place of those.
#include "compiler/kernels/gemm/block_codes.h"
#include "compiler/kernels/table.h"
#include "compiler/kernels/vector_instructions.h"
#include "io/quant/codebooks.h"

namespace planish::kernels {
namespace {

using loop::PrimExpr;

/// A code's flag lies above the bits that its point gives it.
constexpr int kFlagBit = 3;
constexpr int kFlagsBeforeParities = 28;
constexpr int kOctetsInSubblock = kSubblockLength / 8;
/// Permuting a larger table takes longer than a load for each lane, as measured on Zen 5.
constexpr int kMostPermutedBits = 10;
constexpr std::uint32_t kEachHalf = 0x00010001;

/// Where the fields of a sub-block are. Two consecutive points are a pair, which the two halves of a lane look up.
struct GridPlaces {
  PointGrid grid;

  int points() const { return kSubblockLength / grid.length; }
  int high_bits() const { return grid.index_bits - 8; }
  bool has_flag_word() const { return grid.flags >= kFlagsBeforeParities; }
  bool has_parities() const { return grid.flags == kFlagsBeforeParities; }
  int flag_word() const { return points(); }
  int extras() const { return flag_word() + (has_flag_word() ? 4 : 0); }
  int extra_bytes() const { return has_parities() ? 0 : static_cast<int>(ceil_div(spare_bit(), 8)); }
  /// The bits that a point has for each code when it is packed into 16.
  int digit_bits() const { return 16 / grid.length; }

  // Places in the word that holds a point's lowest byte, in the extras, and in a byte of the flags.
  template <class Number>
  static Number low_bit(const Number& point) {
    return 8 * (point / 2 % 2) + 16 * (point % 2);
  }
  template <class Number>
  Number high_bit(const Number& point) const {
    return (point % 2 * (points() / 2) + point / 2) * high_bits();
  }
  int shared_flag_bit() const { return points() * high_bits(); }
  int spare_bit() const { return shared_flag_bit() + (has_flag_word() ? 0 : grid.flags); }
  template <class Number>
  static Number flag_bit(const Number& dot_group) {
    return dot_group / 2 + 4 * (dot_group % 2);
  }

  PrimExpr read_extras(const FieldReader& own) const {
    if (has_parities()) return loop::shift_right(own.read(ElementType::u32, flag_word()), as_u32(kFlagsBeforeParities));
    return loop::cast(own.read(extra_bytes() == 1 ? ElementType::u8 : ElementType::u16, extras()), ElementType::u32);
  }
};

/// Each point as a u32, whose bytes hold the first dot group in their low nibbles and any second one in the high. As a
/// u16, the upper half of that is moved into the gaps of the lower.
PrimExpr locate_points(Kernel& kernel, ElementType dtype, const GridPlaces& places, bool in_words) {
  const std::span<const std::uint8_t> digits = io::quant::grid_digits(dtype);
  const auto length = static_cast<std::size_t>(places.grid.length);
  std::vector<std::uint32_t> points(digits.size() / length);
  for (std::size_t i = 0; i < digits.size(); ++i)
    points[i / length] |= std::uint32_t{digits[i]} << (i % kCodesInDotGroup * 8 + i % length / kCodesInDotGroup * 4);
  if (!in_words) return locate_table(kernel, ElementType::u32, std::as_bytes(std::span(points)));
  std::vector<std::uint16_t> words(points.size());
  for (std::size_t i = 0; i < points.size(); ++i) words[i] = points[i] | points[i] >> 16 << places.digit_bits();
  return locate_table(kernel, ElementType::u16, std::as_bytes(std::span(words)));
}

class GridReader {
 public:
  GridReader(ElementType dtype, const GridPlaces& places, FieldReader own)
      : places_(places),
        own_(std::move(own)),
        permutes_(permutes_words(own_.kernel.target(), 2 * own_.lanes) && places.grid.index_bits <= kMostPermutedBits),
        table_(locate_points(own_.kernel, dtype, places, permutes_)) {}

  PrimExpr operator()(const Dim& dot_group) {
    if (!flags_) flags_ = let(read_flags(), "flags");
    const int dot_groups = places_.grid.length / kCodesInDotGroup;
    const Dim number = dot_group / dot_groups;
    const PrimExpr point =
        point_.get(number, [&] { return let(permutes_ ? from_pair(number) : load(number), "point"); });
    const std::uint32_t digit = (1U << std::min(places_.digit_bits(), kFlagBit)) - 1;
    const Dim flag = places_.grid.flags == 1 ? Dim(kFlagBit) : GridPlaces::flag_bit(dot_group);
    return moved_bits(point, dot_group % dot_groups * 4, digit * kEachByte) |
           moved_bits(flags_, flag, kEachByte, kFlagBit);
  }

 private:
  /// The value that was last asked for.
  struct Latest {
    template <class Make>
    PrimExpr get(const Dim& wanted, const Make& make) {
      if (!value || number != wanted) value = make();
      number = wanted;
      return value;
    }

    Dim number;
    PrimExpr value;
  };

  PrimExpr let(const PrimExpr& value, std::string_view hint = "t") const {
    return own_.kernel.builder().let(value, hint);
  }

  /// A flag for every element, in the order of the word of flags.
  PrimExpr read_flags() const {
    if (!places_.has_flag_word()) {
      const PrimExpr shared =
          moved_bits(places_.read_extras(own_), places_.shared_flag_bit(), (1U << places_.grid.flags) - 1);
      return shared * as_u32(places_.grid.flags == 1 ? UINT32_MAX : 0x11111111);
    }
    PrimExpr stored = let(own_.read(ElementType::u32, places_.flag_word()));
    if (!places_.has_parities()) return stored;
    // Each of the top bits becomes the parity of itself and seven flags, so it cancels the extras that lie there.
    PrimExpr folded = stored;
    for (const int distance : {16, 8, 4}) folded = let(folded ^ loop::shift_left(folded, as_u32(distance)));
    return stored ^ (folded & as_u32(UINT32_MAX << kFlagsBeforeParities));
  }

  /// The index of `point`, or with `kEachHalf` for `copies` those of the pair that starts there.
  PrimExpr indices(const Dim& point, std::uint32_t copies) {
    PrimExpr low =
        moved_bits(own_.read(ElementType::u32, point / 4 * 4), GridPlaces::low_bit(point), UINT8_MAX * copies);
    if (places_.high_bits() == 0) return low;
    if (!high_bits_) {
      high_bits_ = let(places_.read_extras(own_));
      if (permutes_) high_bits_ = let(high_bits_ | loop::shift_left(high_bits_, as_u32(16 - places_.high_bit(1))));
    }
    return low | moved_bits(high_bits_, places_.high_bit(point), ((1U << places_.high_bits()) - 1) * copies, 8);
  }

  PrimExpr load(const Dim& point) { return loop::load(table_, loop::cast(let(indices(point, 1)), ElementType::i64)); }

  /// The same but for the bits between the codes. `point` is a constant.
  PrimExpr from_pair(const Dim& point) {
    const PrimExpr pair = pair_.get(point / 2, [&] {
      const PrimExpr both = let(indices(point / 2 * 2, kEachHalf), "indices");
      own_.kernel.builder().fence();  // LLVM would load the table once, and spill it.
      const PrimExpr words = look_up_words(own_.kernel.builder(), table_, std::int64_t{1} << places_.grid.index_bits,
                                           loop::bit_cast(both, {ElementType::u16, 2 * own_.lanes}));
      return let(loop::bit_cast(words, both.type()), "pair");
    });
    const Dim first = point % 2 * 16;
    const PrimExpr upper = first == 0 ? loop::shift_left(pair, as_u32(16 - places_.digit_bits()))
                                      : loop::shift_right(pair, as_u32(places_.digit_bits()));
    return moved_bits(pair, first, UINT16_MAX) | (upper & as_u32(UINT32_MAX << 16));
  }

  GridPlaces places_;
  FieldReader own_;
  bool permutes_;
  PrimExpr table_;
  PrimExpr flags_;
  PrimExpr high_bits_;
  Latest point_;
  Latest pair_;
};

class GridCodes final : public CodeFormat {
 public:
  explicit GridCodes(ElementType dtype) : dtype_(dtype), places_{quantization_of(dtype)->grid} {}

  std::int64_t own_bytes() const override { return places_.extras() + places_.extra_bytes(); }
  int spare_bits() const override {
    return (places_.has_parities() ? kOctetsInSubblock : 8 * places_.extra_bytes()) - places_.spare_bit();
  }

  void pack(const io::BlockParts& parts, std::int64_t subblock, unsigned spare, const FieldWriter& own) const override {
    std::uint32_t extras = spare << places_.spare_bit();
    for (int first = 0; first < places_.points(); first += 4) {
      std::uint32_t low_bytes = 0;
      for (int point = first; point < first + 4; ++point) {
        const std::uint32_t index = parts.points[subblock * places_.points() + point];
        low_bytes |= (index & UINT8_MAX) << GridPlaces::low_bit(point);
        extras |= index >> 8 << places_.high_bit(point);
      }
      own.write(first, low_bytes);
    }
    const std::uint8_t* octets = &parts.flags[subblock * kOctetsInSubblock];
    if (places_.has_flag_word()) {
      std::uint32_t flags = 0;
      for (int dot_group = 0; dot_group < kDotGroupsInSubblock; ++dot_group) {
        // The product has each of the four bits at the bottom of a byte.
        const std::uint32_t four = octets[dot_group / 2] >> dot_group % 2 * 4 & 15;
        flags |= (four * 0x00204081 & kEachByte) << GridPlaces::flag_bit(dot_group);
      }
      own.write(places_.flag_word(), places_.has_parities() ? flags | extras << kFlagsBeforeParities : flags);
    } else {
      for (int i = 0; i < places_.grid.flags; ++i) extras |= (octets[i] & 1U) << (places_.shared_flag_bit() + i);
    }
    if (places_.extra_bytes() == 1) own.write(places_.extras(), static_cast<std::uint8_t>(extras));
    if (places_.extra_bytes() == 2) own.write(places_.extras(), static_cast<std::uint16_t>(extras));
  }

  CodeReader reader(const CodeFields& fields) const override { return GridReader(dtype_, places_, fields.own); }

  PrimExpr spare(const FieldReader& own) const override {
    return loop::shift_right(places_.read_extras(own), as_u32(places_.spare_bit()));
  }

 private:
  ElementType dtype_;
  GridPlaces places_;
};

}  // namespace

std::unique_ptr<CodeFormat> codes_in_grid(ElementType dtype) { return std::make_unique<GridCodes>(dtype); }

}  // namespace planish::kernels
