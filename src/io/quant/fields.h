#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "base/half.h"
#include "io/bytes.h"

// The pieces that ggml's blocks are made of.
namespace planish::io::quant {

template <std::size_t kCount>
using Codes = std::array<std::uint8_t, kCount>;

/// `kCount` fields of `kBits` bits. They are stored in runs of `kRun` bytes: the lowest bits of a run's bytes hold the
/// first `kRun` fields, the bits above those the next `kRun`, and so on. Nearly every array in ggml has this form.
template <int kCount, int kBits, int kRun>
struct Fields {
  static constexpr int kPerByte = 8 / kBits;
  static constexpr int kRuns = kCount / kPerByte / kRun;
  static constexpr unsigned kMask = (1U << kBits) - 1;

  static Codes<kCount> unpack(const std::uint8_t* in) {
    Codes<kCount> codes;
    for (int run = 0; run < kRuns; ++run) {
#pragma GCC unroll 8
      for (int part = 0; part < kPerByte; ++part) {
        for (int i = 0; i < kRun; ++i) {
          codes[(run * kPerByte + part) * kRun + i] = in[run * kRun + i] >> (part * kBits) & kMask;
        }
      }
    }
    return codes;
  }

  /// Stores the bits of each code from `shift` up.
  static void pack(const std::uint8_t* codes, std::uint8_t* out, int shift = 0) {
    for (int run = 0; run < kRuns; ++run) {
      for (int i = 0; i < kRun; ++i) {
        unsigned byte = 0;
        for (int part = 0; part < kPerByte; ++part) {
          byte |= (codes[(run * kPerByte + part) * kRun + i] >> shift & kMask) << (part * kBits);
        }
        out[run * kRun + i] = static_cast<std::uint8_t>(byte);
      }
    }
  }
};

/// The subscales of Q4_K and Q5_K: eight of the scale, then eight of the offset. The first four of each have a byte to
/// themselves, whose top bits hold the top bits of the last four.
template <>
struct Fields<16, 6, 4> {
  static constexpr std::uint32_t kLowSix = 0x3f3f3f3f;
  static constexpr std::uint32_t kLowFour = 0x0f0f0f0f;

  static Codes<16> unpack(const std::uint8_t* in) {
    const auto [scales, offsets, shared] = load<std::array<std::uint32_t, 3>>(in);
    return std::bit_cast<Codes<16>>(std::array{scales & kLowSix, (shared & kLowFour) | (scales & ~kLowSix) >> 2,
                                               offsets & kLowSix,
                                               (shared >> 4 & kLowFour) | (offsets & ~kLowSix) >> 2});
  }

  static void pack(const std::uint8_t* codes, std::uint8_t* out) {
    for (int i = 0; i < 4; ++i) {
      out[i] = codes[i] | codes[4 + i] >> 4 << 6;
      out[4 + i] = codes[8 + i] | codes[12 + i] >> 4 << 6;
      out[8 + i] = (codes[4 + i] & 15) | codes[12 + i] << 4;
    }
  }
};

/// The two orders of 32 nibbles: element j shares a byte with j + 16, or, in the oldest files, with its neighbour.
using Halves = Fields<32, 4, 16>;
using Pairs = Fields<32, 4, 1>;

template <std::size_t kCount>
Codes<kCount> with_high_bits(Codes<kCount> low, const Codes<kCount>& high, int shift) {
  for (std::size_t i = 0; i < kCount; ++i) low[i] |= high[i] << shift;
  return low;
}

// Each bit of a byte, spread to a byte of its own.
inline constexpr auto kSpreadBits = [] {
  std::array<Codes<8>, 256> table{};
  for (unsigned byte = 0; byte < table.size(); ++byte) {
    for (unsigned bit = 0; bit < 8; ++bit) table[byte][bit] = byte >> bit & 1;
  }
  return table;
}();

/// The fifth bits of a Q5 block, by table, since the compiler does not vectorise runs of one byte.
template <>
inline Codes<32> Fields<32, 1, 1>::unpack(const std::uint8_t* in) {
  Codes<32> codes;
  for (int i = 0; i < 4; ++i) store(&codes[8 * i], kSpreadBits[in[i]]);
  return codes;
}

/// A byte is a fraction in base 3: multiplying by 3 brings out the next digit.
template <int kRun, int kDigits>
void ternary_digits(const std::uint8_t* __restrict in, std::uint8_t* codes) {
  auto rest = load<Codes<kRun>>(in);
  for (int digit = 0; digit < kDigits; ++digit) {
    for (int i = 0; i < kRun; ++i) {
      codes[digit * kRun + i] = rest[i] * 3 >> 8;
      rest[i] *= 3;
    }
  }
}

inline Codes<256> tq1_0_codes(const std::uint8_t* block) {
  Codes<256> codes;
  ternary_digits<32, 5>(block, codes.data());
  ternary_digits<16, 5>(block + 32, &codes[160]);
  ternary_digits<4, 4>(block + 48, &codes[240]);
  return codes;
}

/// The bits of an NVFP4 scale as ggml reads them: NaN counts as zero, and the sign is ignored.
inline std::uint8_t nvfp4_scale(std::uint8_t stored) { return stored == 0x7f ? 0 : stored & 0x7f; }

/// IQ1_M scatters its f16 scale over the top nibbles of the four words that hold its subscales.
inline std::uint16_t iq1_m_scale(const std::array<std::uint16_t, 4>& words) {
  return words[0] >> 12 | words[1] >> 12 << 4 | words[2] >> 12 << 8 | words[3] >> 12 << 12;
}

inline float half_at(const std::uint8_t* in) { return f16_to_f32(load<std::uint16_t>(in)); }

/// A group's values where the type has a zero point. Each code less `zero` must fit a signed byte.
template <int kCount>
void scaled(const std::uint8_t* codes, int zero, float scale, float* __restrict out) {
  for (int i = 0; i < kCount; ++i) out[i] = scale * static_cast<float>(static_cast<std::int8_t>(codes[i] - zero));
}

/// A group's values where the type has an offset.
template <int kCount>
void shifted(const std::uint8_t* codes, float scale, float offset, float* __restrict out) {
  for (int i = 0; i < kCount; ++i) out[i] = scale * static_cast<float>(codes[i]) + offset;
}

/// A group's values where both nibbles of each byte index `levels`. The low nibbles fill the first half.
template <int kCount>
void looked_up(const std::uint8_t* __restrict in, const std::array<float, 16>& levels, float scale,
               float* __restrict out) {
  for (int i = 0; i < kCount / 2; ++i) {
    out[i] = scale * levels[in[i] & 15];
    out[i + kCount / 2] = scale * levels[in[i] >> 4];
  }
}

}  // namespace planish::io::quant
