#include "compiler/kernels/gemm/block_codes.h"

#include "compiler/kernels/vector_instructions.h"

namespace planish::kernels {

using loop::PrimExpr;

namespace {

constexpr std::int64_t kCodeWordBytes = 4;

/// Some bits of every code of a sub-block, in as many 32-bit words. Word w holds those of the dot groups from
/// w * dot_groups() on. A plane follows those of the lower bits, so `shift` is also the number of its first word.
struct BitPlane {
  int bits;
  int shift;  ///< The place of those bits in a code.

  int dot_groups() const { return 8 / bits; }
  std::uint32_t mask() const { return ((1U << bits) - 1) * kEachByte; }
};

class PlaneCodes final : public CodeFormat {
 public:
  PlaneCodes(int bits, std::uint8_t flipped, int rise) : bits_(bits), flipped_(flipped * kEachByte), rise_(rise) {}

  std::int64_t own_bytes() const override { return kCodeWordBytes * bits_; }

  void pack(const io::BlockParts& parts, std::int64_t subblock, unsigned /*spare*/,
            const FieldWriter& own) const override {
    const auto codes =
        io::load<std::array<std::uint32_t, kDotGroupsInSubblock>>(&parts.codes[subblock * kSubblockLength]);
    for_each_plane([&](const BitPlane& plane) {
      for (int word = 0; word < plane.bits; ++word) {
        std::uint32_t bits = 0;
        for (int part = 0; part < plane.dot_groups(); ++part)
          bits |= (codes[word * plane.dot_groups() + part] >> plane.shift & plane.mask()) << part * plane.bits;
        own.write((plane.shift + word) * kCodeWordBytes, bits ^ flipped_);
      }
    });
  }

  CodeReader reader(const CodeFields& fields) const override {
    return [this, own = fields.own](const Dim& dot_group) {
      PrimExpr codes;
      for_each_plane([&](const BitPlane& plane) {
        const Dim word = plane.shift + dot_group / plane.dot_groups();
        const PrimExpr bits =
            moved_bits(own.read(ElementType::u32, word * kCodeWordBytes), dot_group % plane.dot_groups() * plane.bits,
                       plane.mask(), plane.shift + rise_);
        codes = codes ? codes | bits : bits;
      });
      return codes;
    };
  }

 private:
  template <class Visit>
  void for_each_plane(const Visit& visit) const {
    int done = 0;
    for (const int bits : {8, 4, 2, 1}) {
      if ((bits_ & bits) == 0) continue;
      visit(BitPlane{bits, done});
      done += bits;
    }
  }

  int bits_;
  std::uint32_t flipped_;
  int rise_;
};

class ByteCodes final : public CodeFormat {
 public:
  std::int64_t own_bytes() const override { return kSubblockLength; }

  void pack(const io::BlockParts& parts, std::int64_t subblock, unsigned /*spare*/,
            const FieldWriter& own) const override {
    for (int k = 0; k < kSubblockLength; ++k) own.write(k, parts.codes[subblock * kSubblockLength + k]);
  }

  CodeReader reader(const CodeFields& fields) const override {
    return [own = fields.own](const Dim& dot_group) {
      PrimExpr codes = as_u32(0);
      for (std::int64_t i = 0; i < kCodesInDotGroup; ++i) {
        const PrimExpr code = own.read(ElementType::u8, dot_group * kCodesInDotGroup + i);
        codes = codes | loop::shift_left(loop::cast(code, ElementType::u32), as_u32(8 * i));
      }
      return codes;
    };
  }

  PrimExpr lone_code(const FieldReader& own, int k) const override { return own.read(ElementType::i8, k); }
};

/// A word holds five dot groups. Each of its halves is a fraction of 2^16 with ten digits in base 3, two for each dot
/// group. Multiplying by a power of 3 drops the digits before the wanted one, which is then the carry of multiplying by
/// 3. A sub-block has a word for its first five dot groups, and the others of a block share five words.
class TritCodes final : public CodeFormat {
 public:
  std::int64_t own_bytes() const override { return kCodeWordBytes; }
  std::int64_t shared_bytes() const override { return ceil_div(kShared, kInWord) * kCodeWordBytes; }

  void pack(const io::BlockParts& parts, std::int64_t subblock, unsigned /*spare*/,
            const FieldWriter& own) const override {
    own.write(0, word_of(parts, [&](std::int64_t slot) { return subblock * kDotGroupsInSubblock + slot; }));
  }

  void pack_shared(const io::BlockParts& parts, const FieldWriter& shared) const override {
    for (std::int64_t first = 0; first < kShared; first += kInWord) {
      shared.write(first / kInWord * kCodeWordBytes, word_of(parts, [&](std::int64_t slot) {
                     const std::int64_t number = std::min(first + slot, kShared - 1);
                     return number / kLeftOver * kDotGroupsInSubblock + kInWord + number % kLeftOver;
                   }));
    }
  }

  CodeReader reader(const CodeFields& fields) const override {
    return [fields](const Dim& dot_group) {
      loop::Builder& builder = fields.own.kernel.builder();
      const Condition is_own = Condition::less(dot_group, kInWord);
      const Dim number = fields.subblock * kLeftOver + max(dot_group - kInWord, 0);
      const Dim place = select(is_own, fields.own.start - fields.shared.start, number / kInWord * kCodeWordBytes);
      const PrimExpr word = fields.shared.read(ElementType::u32, place);
      const loop::Type halves{ElementType::u16, 2 * word.lanes()};
      const auto times = [&](const PrimExpr& factor) { return loop::bit_cast(word, halves) * factor; };
      const auto half = [](int value) { return loop::integer_literal({ElementType::u16}, value); };
      const PrimExpr power = builder.let(power_of_nine(select(is_own, dot_group, number % kInWord)), "power");
      const Target& target = fields.own.kernel.target();
      const PrimExpr second = high_products(target, times(power * half(3)), 3 << 8) & half(0xff00);
      const PrimExpr pairs = high_products(target, times(power), 3) | second;
      return loop::bit_cast(pairs, word.type());
    };
  }

 private:
  static constexpr std::int64_t kInWord = 5;
  static constexpr std::int64_t kLeftOver = kDotGroupsInSubblock - kInWord;
  static constexpr std::int64_t kShared = kLeftOver * kLongestBlock / kSubblockLength;

  /// `dot_group_in` gives the block's dot group for each of the word's slots.
  template <class DotGroupIn>
  static std::uint32_t word_of(const io::BlockParts& parts, const DotGroupIn& dot_group_in) {
    constexpr std::uint32_t kValues = 59'049;
    std::uint32_t word = 0;
    for (std::int64_t half = 0; half < 2; ++half) {
      std::uint32_t value = 0;
      for (std::int64_t slot = 0; slot < kInWord; ++slot) {
        const std::uint8_t* codes = &parts.codes[dot_group_in(slot) * kCodesInDotGroup + 2 * half];
        value = 9 * value + 3 * codes[0] + codes[1];
      }
      word |= ((value << 16) + kValues - 1) / kValues << 16 * half;
    }
    return word;
  }

  /// As a u16, for an exponent below five.
  static PrimExpr power_of_nine(const Dim& exponent) {
    constexpr std::int64_t kPowersOfThree = 0x51'1b'09'03'01;
    const PrimExpr root = loop::shift_right(Dim(kPowersOfThree), 8 * exponent) & PrimExpr(Dim(UINT8_MAX));
    return loop::cast(root, ElementType::u16) * loop::cast(root, ElementType::u16);
  }
};

}  // namespace

PrimExpr FieldReader::read(ElementType dtype, const Dim& place) const {
  const PrimExpr first = loop::address(block, (start + place) * width + column * size_of(dtype));
  return loop::load(loop::bit_cast(first, loop::Type::pointer_to(dtype)), loop::ramp(Dim(0), 1, lanes));
}

PrimExpr moved_bits(const PrimExpr& word, const Dim& from, std::uint32_t mask, int to) {
  const PrimExpr bits = from.is_constant() ? word : loop::shift_right(word, loop::cast(from, ElementType::u32));
  const std::int64_t rise = to - (from.is_constant() ? from.constant() : 0);
  return (rise < 0 ? loop::shift_right(bits, as_u32(-rise)) : loop::shift_left(bits, as_u32(rise))) &
         as_u32(mask << to);
}

std::unique_ptr<CodeFormat> codes_in_planes(int bits, std::uint8_t flipped, int rise) {
  return std::make_unique<PlaneCodes>(bits, flipped, rise);
}

std::unique_ptr<CodeFormat> codes_in_bytes() { return std::make_unique<ByteCodes>(); }

std::unique_ptr<CodeFormat> codes_in_trits() { return std::make_unique<TritCodes>(); }

}  // namespace planish::kernels
