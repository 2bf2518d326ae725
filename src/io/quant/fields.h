#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/half.h"
#include "io/bytes.h"

// The pieces that ggml's blocks are made of.
namespace planish::io::quant {

template <std::size_t kCount>
using Codes = std::array<std::uint8_t, kCount>;

/// `kCount` fields of `kBits` bits. They are stored in runs of `kRun` bytes: the lowest bits of a run's bytes hold the
/// first `kRun` fields, the bits above those the next `kRun`, and so on. Every packed array in ggml has this form.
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

template <class Nibbles>
Codes<32> five_bit_codes(const std::uint8_t* in) {
  Codes<32> high;
  for (int i = 0; i < 4; ++i) store(&high[8 * i], kSpreadBits[in[i]]);
  return with_high_bits(Nibbles::unpack(in + 4), high, 4);
}

inline float half_at(const std::uint8_t* in) { return f16_to_f32(load<std::uint16_t>(in)); }

}  // namespace planish::io::quant
