#include <algorithm>
#include <cmath>

#include "io/quant/fields.h"
#include "io/quant/quant.h"

namespace planish::io {
namespace {

struct Upgrade {
  ElementType old;
  ElementType successor;
  int f32_scales;  ///< How many f32 scales lead the block.
  bool pairs;      ///< The block ends with 32 nibbles in the old order.
};

constexpr auto kUpgrades = std::to_array<Upgrade>({
    {ElementType::q4_0_v0, ElementType::q4_0, 1, true},
    {ElementType::q4_0_v1, ElementType::q4_0, 1, false},
    {ElementType::q4_1_v0, ElementType::q4_1, 2, true},
    {ElementType::q4_1_v1, ElementType::q4_1, 2, false},
    {ElementType::q5_0_v0, ElementType::q5_0, 0, true},
    {ElementType::q5_1_v0, ElementType::q5_1, 0, true},
    {ElementType::q8_0_v0, ElementType::q8_0, 1, false},
});

}  // namespace

HostTensor as_mxfp8(const HostTensor& codes) {
  constexpr std::byte kScaleOfOne{127};
  const int length = info(ElementType::mxfp8).block_length;
  HostTensor blocks(ElementType::mxfp8, codes.shape());
  std::byte* out = blocks.mutable_data();
  for (std::int64_t first = 0; first < codes.size(); first += length) {
    *out++ = kScaleOfOne;
    out = std::copy_n(codes.buffer().data() + first, length, out);
  }
  return blocks;
}

std::optional<ElementType> successor_of(ElementType old) {
  const auto upgrade = std::ranges::find(kUpgrades, old, &Upgrade::old);
  return upgrade == kUpgrades.end() ? std::nullopt : std::optional(upgrade->successor);
}

void upgrade_blocks(ElementType old, Bytes blocks, std::byte* out) {
  const Upgrade& upgrade = kUpgrades.at(std::ranges::find(kUpgrades, old, &Upgrade::old) - kUpgrades.begin());
  const int rest = info(old).block_bytes - 4 * upgrade.f32_scales;
  for (const std::byte* in = blocks.data(); in != blocks.data() + blocks.size(); in += rest) {
    for (int i = 0; i < upgrade.f32_scales; ++i, in += 4, out += 2) {
      const auto scale = load<float>(in);
      if (std::isfinite(scale) && std::isinf(f16_to_f32(f32_to_f16(scale)))) {
        throw UserError("its scale {} is too large for {}; cast it to f32 instead", scale, name_of(upgrade.successor));
      }
      store(out, f32_to_f16(scale));
    }
    out = std::copy_n(in, rest, out);
    auto* nibbles = reinterpret_cast<std::uint8_t*>(out - 16);
    if (upgrade.pairs) quant::Halves::pack(quant::Pairs::unpack(nibbles).data(), nibbles);
  }
}

}  // namespace planish::io
