#include "target/instructions.h"

#include <array>

namespace planish {

std::span<const MultiplyInstruction> multiply_instructions() {
  using enum ElementType;
  constexpr int kAny = MultiplyInstruction::kAnyWidth;
  // clang-format off
  static constexpr auto kTable = std::to_array<MultiplyInstruction>({
    // name             feature       A     B     C    m  n     k  speed intrinsic
    {"multiply-add",    "",           f32,  f32,  f32, 1, kAny, 1, 1},
    {"multiply-add",    "",           f64,  f64,  f64, 1, kAny, 1, 0.5},
    {"multiply, add",   "",           i32,  i32,  i32, 1, kAny, 1, 0.5},

    {"widen, FMA",      "",           bf16, bf16, f32, 1, kAny, 2, 1},
    {"vdpbf16ps",       "avx512bf16", bf16, bf16, f32, 1, 16,   2, 2,    "llvm.x86.avx512bf16.dpbf16ps.512", "cab"},
    {"bfdot",           "bf16",       bf16, bf16, f32, 1, 4,    2, 2,    "llvm.aarch64.neon.bfdot",          "cab"},

    {"widen, multiply", "",           i16,  i16,  i32, 1, kAny, 2, 0.25},
    {"pmaddwd",         "ssse3",      i16,  i16,  i32, 1, 4,    2, 1.5,  "llvm.x86.sse2.pmadd.wd",           "ab"},
    {"vpmaddwd",        "avx2",       i16,  i16,  i32, 1, 8,    2, 1.5,  "llvm.x86.avx2.pmadd.wd",           "ab"},
    {"vpmaddwd",        "avx512bw",   i16,  i16,  i32, 1, 16,   2, 1,    "llvm.x86.avx512.pmaddw.d.512",     "ab"},
    {"vpdpwssd",        "avxvnni",    i16,  i16,  i32, 1, 8,    2, 2,    "llvm.x86.avx512.vpdpwssd.256",     "cab"},
    {"vpdpwssd",        "avx512vnni", i16,  i16,  i32, 1, 16,   2, 2,    "llvm.x86.avx512.vpdpwssd.512",     "cab"},

    {"pmaddubsw",       "ssse3",      u8,   i8,   i16, 1, 8,    2, 1.7,  "llvm.x86.ssse3.pmadd.ub.sw.128",   "ab"},
    {"vpmaddubsw",      "avx2",       u8,   i8,   i16, 1, 16,   2, 1.7,  "llvm.x86.avx2.pmadd.ub.sw",        "ab"},
    {"vpmaddubsw",      "avx512bw",   u8,   i8,   i16, 1, 32,   2, 1.7,  "llvm.x86.avx512.pmaddubs.w.512",   "ab"},
    {"vpdpbusd",        "avxvnni",    u8,   i8,   i32, 1, 8,    4, 4,    "llvm.x86.avx512.vpdpbusd.256",     "cab"},
    {"vpdpbusd",        "avx512vnni", u8,   i8,   i32, 1, 16,   4, 4,    "llvm.x86.avx512.vpdpbusd.512",     "cab"},
    {"smull",           "neon",       i8,   i8,   i16, 1, 8,    2, 1.7},
    {"sdot",            "dotprod",    i8,   i8,   i32, 1, 4,    4, 4,    "llvm.aarch64.neon.sdot",           "cab"},
    {"usdot",           "i8mm",       u8,   i8,   i32, 1, 4,    4, 4,    "llvm.aarch64.neon.usdot",          "cab"},
    {"smmla",           "i8mm",       i8,   i8,   i32, 2, 2,    8, 8,    "llvm.aarch64.neon.smmla",          "cab"},
    {"usmmla",          "i8mm",       u8,   i8,   i32, 2, 2,    8, 8,    "llvm.aarch64.neon.usmmla",         "cab"},

    // For a GPU, the intrinsic is a function of codegen/gpu/device_functions.cpp. Turing has no instruction for bf16.
    {"mma",             "sm_75",      f16,  f16,  f32, 16, 8,   16, 8,   "warp_product_f16",                 "cab"},
    {"mma",             "sm_75",      bf16, bf16, f32, 16, 8,   16, 8,   "warp_product_bf16",                "cab"},
    {"wgmma",           "sm_90a",     f16,  f16,  f32, 64, kAny, 16, 16, "group_product_f16",                "cab"},
    {"wgmma",           "sm_90a",     bf16, bf16, f32, 64, kAny, 16, 16, "group_product_bf16",               "cab"},
  });
  // clang-format on
  return kTable;
}

}  // namespace planish
