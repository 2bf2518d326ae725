#include "base/quantization.h"

#include <algorithm>
#include <deque>
#include <string>

#include "base/error.h"

namespace planish {
namespace {

/// Levels are unsigned, so types with signed ones raise them by this much.
constexpr int kRaisedZero = 128;

constexpr auto kIq4Codebook = [] {
  std::array<std::uint8_t, 16> levels{};
  for (std::size_t i = 0; i < levels.size(); ++i) levels[i] = static_cast<std::uint8_t>(kIq4Levels[i] + kRaisedZero);
  return levels;
}();

struct GgufType {
  ElementType dtype;
  Quantization parameters;
};

// clang-format off
constexpr auto kGgufTypes = std::to_array<GgufType>({
  //               bits group scale       zero point         zero         subscale bits and zero
  {ElementType::q4_0,   {4,   32,   ElementType::f16, ZeroPoint::fixed,  8}},
  {ElementType::q4_1,   {4,   32,   ElementType::f16, ZeroPoint::offset}},
  {ElementType::q5_0,   {5,   32,   ElementType::f16, ZeroPoint::fixed,  16}},
  {ElementType::q5_1,   {5,   32,   ElementType::f16, ZeroPoint::offset}},
  {ElementType::q8_0,   {8,   32,   ElementType::f16, ZeroPoint::fixed,  kRaisedZero}},
  {ElementType::q2_k,   {2,   16,   ElementType::f16, ZeroPoint::offset, 0,           4}},
  {ElementType::q3_k,   {3,   16,   ElementType::f16, ZeroPoint::fixed,  4,           6, 32}},
  {ElementType::q4_k,   {4,   32,   ElementType::f16, ZeroPoint::offset, 0,           6}},
  {ElementType::q5_k,   {5,   32,   ElementType::f16, ZeroPoint::offset, 0,           6}},
  {ElementType::q6_k,   {6,   16,   ElementType::f16, ZeroPoint::fixed,  32,          8, kRaisedZero}},
  {ElementType::iq4_nl, {4,   32,   ElementType::f16, ZeroPoint::fixed,  kRaisedZero, 0, 0,  kIq4Codebook}},
  {ElementType::iq4_xs, {4,   32,   ElementType::f16, ZeroPoint::fixed,  kRaisedZero, 6, 32, kIq4Codebook}},
});
// clang-format on

/// The affine types take the numbers after ElementType's last enumerator.
constexpr int kFirstAffineType = static_cast<int>(ElementType::q8_0_v0) + 1;

struct AffineType {
  /// The name is like "q4_g128_f32", with "_zp", "_fzp" or "_offset" after it for what `ZeroPoint` lists.
  explicit AffineType(const Quantization& given) : parameters(given) {
    constexpr std::array kSuffixes{"", "_zp", "_fzp", "_offset"};
    name = fmt::format("q{}_g{}_{}{}", given.bits, given.group, name_of(given.scale_type),
                       kSuffixes.at(static_cast<std::size_t>(given.zero_point)));
    const int length = std::max(given.group, kSubblockLength);
    const int header = given.scales_in_block() * (size_of(given.scale_type) + given.zero_point_bytes());
    info = {name, ElementKind::quantized, header + length * given.bits / 8, length};
  }

  Quantization parameters;
  std::string name;
  ElementTypeInfo info;  ///< Points into `name`.
};

const std::deque<AffineType>& affine_types() {
  static const auto kAffineTypes = [] {
    std::deque<AffineType> types;
    for (const int bits : {1, 2, 3, 4, 5, 6, 8}) {
      for (int group = kSubblockLength / 2; group <= kLongestBlock; group *= 2) {
        for (const ElementType scale : {ElementType::f32, ElementType::f16, ElementType::bf16}) {
          types.emplace_back(Quantization{bits, group, scale, ZeroPoint::fixed, 1 << (bits - 1)});
          types.emplace_back(Quantization{bits, group, scale, ZeroPoint::integer});
          types.emplace_back(Quantization{bits, group, scale, ZeroPoint::real});
          if (group >= kSubblockLength) types.emplace_back(Quantization{bits, group, scale, ZeroPoint::offset});
        }
      }
    }
    return types;
  }();
  return kAffineTypes;
}

const AffineType& affine_entry(ElementType dtype) {
  return affine_types().at(static_cast<int>(dtype) - kFirstAffineType);
}

}  // namespace

int Quantization::highest_level() const {
  if (!codebook.empty()) return std::ranges::max(codebook);
  return coding == Coding::trits ? 2 : (1 << bits) - 1;
}

int Quantization::scale_bytes() const { return subscale == Subscale::e4m3 ? 0 : size_of(scale_type); }

int Quantization::zero_point_bytes() const {
  if (zero_point == ZeroPoint::fixed) return 0;
  return zero_point == ZeroPoint::integer ? 1 : size_of(scale_type);
}

const Quantization* quantization_of(ElementType dtype) {
  if (is_affine(dtype)) return &affine_entry(dtype).parameters;
  const auto* const found = std::ranges::find(kGgufTypes, dtype, &GgufType::dtype);
  return found == kGgufTypes.end() ? nullptr : &found->parameters;
}

ElementType affine_type(int bits, int group, ElementType scale_type, ZeroPoint zero_point) {
  const auto found = std::ranges::find_if(affine_types(), [&](const AffineType& type) {
    const Quantization& its = type.parameters;
    return its.bits == bits && its.group == group && its.scale_type == scale_type && its.zero_point == zero_point;
  });
  PLANISH_CHECK(found != affine_types().end());
  return static_cast<ElementType>(kFirstAffineType + (found - affine_types().begin()));
}

bool is_affine(ElementType dtype) { return static_cast<int>(dtype) >= kFirstAffineType; }

const ElementTypeInfo& affine_info(ElementType dtype) { return affine_entry(dtype).info; }

}  // namespace planish
