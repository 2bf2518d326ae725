// The CPUs that have a name, each a set of features with the numbers of a typical core.
#include <algorithm>

#include "base/text.h"
#include "target/target.h"

namespace planish {
namespace {

/// `base` with further features, under another name.
Target extended(Target base, std::string name, std::string_view features, std::string_view tune_cpu = {}) {
  base.name = std::move(name);
  if (!features.empty()) std::ranges::copy(split(features, ','), std::back_inserter(base.features));
  if (!tune_cpu.empty()) base.tune_cpu = tune_cpu;
  return base;
}

std::vector<Target> list_cpus() {
  constexpr std::int64_t kKiB = 1024;
  const std::string sse = "sse3,ssse3,sse4.1,sse4.2,popcnt";
  const std::string avx2 = sse + ",avx,avx2,fma,f16c,bmi,bmi2";
  const std::string avx512 = avx2 + ",avx512f,avx512dq,avx512bw,avx512vl";
  // clang-format off
  //                                                                         vector      FMAs, their loads   caches                  bytes a cycle
  //                                                                         bytes, regs latency     a cycle L1         L2           L3, memory
  const Target v2 {"x86-64-v2", kLinuxX86, split(sse, ','),    "generic",     16, 16,     1, 4,       2,      32 * kKiB,  256 * kKiB, 16, 6};
  const Target v3 {"x86-64-v3", kLinuxX86, split(avx2, ','),   "x86-64-v3",   32, 16,     2, 4,       2,      32 * kKiB,  512 * kKiB, 20, 8};
  const Target v4 {"x86-64-v4", kLinuxX86, split(avx512, ','), "x86-64-v4",   64, 32,     2, 4,       2,      32 * kKiB, 1024 * kKiB, 20, 8};
  const Target arm{"aarch64",   kLinuxArm, {"neon"},           "neoverse-n1", 16, 32,     4, 4,       3,      64 * kKiB, 1024 * kKiB, 16, 8};
  // clang-format on
  Target apple = extended(arm, "arm64-apple-macos", "dotprod", "apple-m1");
  apple.platform = kMacos;
  apple.l1_bytes = 128 * kKiB;
  apple.l2_bytes = 2048 * kKiB;
  return {
      v2,
      v3,
      extended(v3, "x86-64-v3-vnni", "avxvnni"),
      v4,
      extended(v4, "x86-64-v4-vnni", "avx512vnni"),
      extended(v4, "x86-64-v4-bf16", "avx512vnni,avx512bf16"),
      arm,
      extended(arm, "aarch64-dotprod", "dotprod"),
      extended(arm, "aarch64-bf16", "dotprod,bf16", "neoverse-v1"),
      extended(arm, "aarch64-i8mm", "dotprod,i8mm", "neoverse-v1"),
      apple,
  };
}

/// Zen 4 seems to spend a slot of its adders on a separate broadcast, and Zen 5 loads too few vectors in a cycle to
/// repeat one. With the other's form, neither gains from pairing.
std::vector<Target> list_cores() {
  const Target& base = *std::ranges::find(known_targets(), "x86-64-v4-vnni", &Target::name);
  Target zen4 = extended(base, "x86-64-zen4", "", "znver4");
  zen4.prefetches_into_l1 = true;
  zen4.memory_streams = 1;
  zen4.pairing = {.speed = 1.42, .broadcasts_from_memory = true};
  Target zen5 = extended(zen4, "x86-64-zen5", "", "znver5");
  zen5.l1_bytes = 48 << 10;
  zen5.memory_bytes_per_cycle = 10;
  zen5.drops_prefetch_bursts = true;
  zen5.pairing = {.speed = 1.39, .broadcasts_from_memory = false};
  return {zen4, zen5};
}

}  // namespace

const std::vector<Target>& known_cores() {
  static const std::vector<Target> kCores = list_cores();
  return kCores;
}

const std::vector<Target>& known_targets() {
  static const std::vector<Target> kTargets = list_cpus();
  return kTargets;
}

}  // namespace planish
