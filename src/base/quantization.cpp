#include "base/quantization.h"

#include <algorithm>
#include <deque>
#include <string>

#include "base/error.h"

namespace planish {
namespace {

/// Levels are unsigned, so types with signed ones raise them by this much.
constexpr int kRaisedZero = 128;

using Codebook = std::array<std::uint8_t, 16>;

constexpr Codebook raised(const std::array<float, 16>& levels, int zero) {
  Codebook codebook{};
  for (std::size_t i = 0; i < codebook.size(); ++i) codebook[i] = static_cast<std::uint8_t>(levels[i] + zero);
  return codebook;
}

/// The codebook of a grid whose flags are signs. The last of `magnitudes` is the largest, and the zero point.
constexpr Codebook with_signs(std::initializer_list<int> magnitudes) {
  Codebook codebook{};
  for (std::size_t i = 0; i < magnitudes.size(); ++i) {
    codebook[i] = static_cast<std::uint8_t>(std::rbegin(magnitudes)[0] + magnitudes.begin()[i]);
    codebook[i + 8] = static_cast<std::uint8_t>(std::rbegin(magnitudes)[0] - magnitudes.begin()[i]);
  }
  return codebook;
}

constexpr std::array<std::uint8_t, 2> kBinaryCodebook{0, 2};
constexpr Codebook kIq4Codebook = raised(kIq4Levels, kRaisedZero);
constexpr Codebook kFp4Codebook = raised(kFp4Levels, 12);
/// Eight times -1, 0 and 1, each plus or minus an eighth.
constexpr Codebook kIq1Codebook = raised({-7, 1, 9, 0, 0, 0, 0, 0, -9, -1, 7}, 9);
constexpr Codebook kIq2Codebook = with_signs({8, 25, 43});
constexpr Codebook kIq3XxsCodebook = with_signs({4, 12, 20, 28, 36, 44, 52, 62});
constexpr Codebook kIq3SCodebook = with_signs({1, 3, 5, 7, 9, 11, 13, 15});

/// The levels of these codebooks are symmetric about the zero point.
constexpr Quantization on_grid(PointGrid grid, const Codebook& codebook, int group, int subscale_bits, float unit) {
  return {.bits = 4,
          .group = group,
          .scale_type = ElementType::f16,
          .zero_point = ZeroPoint::fixed,
          .zero = std::ranges::max(codebook) / 2,
          .subscale_bits = subscale_bits,
          .codebook = codebook,
          .unit = unit,
          .subscale = Subscale::odd,
          .coding = Coding::grid,
          .grid = grid};
}

constexpr Quantization coded(Coding coding, Quantization type) {
  type.coding = coding;
  return type;
}

struct NamedType {
  ElementType dtype;
  Quantization parameters;
};

// clang-format off
constexpr auto kNamedTypes = std::to_array<NamedType>({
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
  {ElementType::q1_0,   {1,   128,  ElementType::f16, ZeroPoint::fixed,  1,           0, 0,  kBinaryCodebook}},
  {ElementType::q2_0,   {2,   64,   ElementType::f16, ZeroPoint::fixed,  1}},
  {ElementType::tq2_0,  {2,   256,  ElementType::f16, ZeroPoint::fixed,  1}},
  {ElementType::mxfp4,  {4,   32,   ElementType::f8e8m0, ZeroPoint::fixed, 12,        0, 0,  kFp4Codebook, 0.5}},
  {ElementType::nvfp4,  {4,   16,   ElementType::f32, ZeroPoint::fixed,  12,          8, 0,  kFp4Codebook, 0.5, Subscale::e4m3}},

  {ElementType::tq1_0,    coded(Coding::trits, {2, 256, ElementType::f16,    ZeroPoint::fixed, 1})},
  {ElementType::fp8_g32,  coded(Coding::e4m3,  {8, 32,  ElementType::f32,    ZeroPoint::fixed})},
  {ElementType::fp8_g128, coded(Coding::e4m3,  {8, 128, ElementType::f32,    ZeroPoint::fixed})},
  {ElementType::mxfp8,    coded(Coding::e4m3,  {8, 32,  ElementType::f8e8m0, ZeroPoint::fixed})},

  //                   length, index bits, flags               group, subscale bits, unit
  {ElementType::iq1_s,   on_grid({8, 11, 1},  kIq1Codebook,    32, 3, 0.125)},
  {ElementType::iq1_m,   on_grid({8, 11, 4},  kIq1Codebook,    16, 3, 0.125)},
  {ElementType::iq2_xxs, on_grid({8, 8,  28}, kIq2Codebook,    32, 4, 0.125)},
  {ElementType::iq2_xs,  on_grid({8, 9,  28}, kIq2Codebook,    16, 4, 0.125)},
  {ElementType::iq2_s,   on_grid({8, 10, 32}, kIq2Codebook,    16, 4, 0.125)},
  {ElementType::iq3_xxs, on_grid({4, 8,  28}, kIq3XxsCodebook, 32, 4, 0.25)},
  {ElementType::iq3_s,   on_grid({4, 9,  32}, kIq3SCodebook,   32, 4, 1)},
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
  const auto* const found = std::ranges::find(kNamedTypes, dtype, &NamedType::dtype);
  return found == kNamedTypes.end() ? nullptr : &found->parameters;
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

std::optional<ElementType> parse_affine_type(std::string_view name) {
  const auto found = std::ranges::find(affine_types(), name, &AffineType::name);
  if (found == affine_types().end()) return std::nullopt;
  return static_cast<ElementType>(kFirstAffineType + (found - affine_types().begin()));
}

const ElementTypeInfo& affine_info(ElementType dtype) { return affine_entry(dtype).info; }

}  // namespace planish
