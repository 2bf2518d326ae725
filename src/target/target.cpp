#include "target/target.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/error.h"
#include "base/fork.h"
#include "base/text.h"
#include "runtime/os/cpu.h"
#include "target/gpus.h"

namespace planish {
namespace {

constexpr std::int64_t kKiB = 1024;

Target native_target(bool uses_bf16) {
  const auto& targets = known_targets();
  const auto newest = std::ranges::find_if(targets.rbegin(), targets.rend(), [&](const Target& target) {
    return (uses_bf16 || !target.has_bf16_dot) && target.runs_here();
  });
  if (newest == targets.rend()) throw UserError("this CPU is older than every target; name one with --target");
  Target target = *newest;
  target.tune_cpu = "native";
#ifdef __x86_64__
  target.prefetches_into_l1 = __builtin_cpu_is("amd");
#endif
  // Some systems do not report their caches; the row's typical sizes then stand.
  if (const long bytes = sysconf(_SC_LEVEL1_DCACHE_SIZE); bytes > 0) target.l1_bytes = bytes;
  if (const long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) target.l2_bytes = bytes;
  return target;
}

Target macos_target() {
  Target target = *std::ranges::find(known_targets(), "aarch64-dotprod", &Target::name);
  target.name = "arm64-apple-macos";
  target.tune_cpu = "apple-m1";
  target.l1_bytes = 128 * kKiB;
  target.l2_bytes = 2048 * kKiB;
  target.is_macos = true;
  return target;
}

Target find_cpu(std::string_view name, bool uses_bf16) {
  const ForkDelay delay;
  // "cpu" is what Module::device says, and "llvm" is TVM's name for the machine at hand.
  if (name == "native" || name == "cpu" || name == "llvm") return native_target(uses_bf16);
  if (name == macos_target().name) return macos_target();
  const auto found = std::ranges::find(known_targets(), name, &Target::name);
  if (found == known_targets().end()) throw UserError("unknown target '{}'; expected one of {}", name, target_names());
  return *found;
}

std::optional<Gpu> find_gpu(std::string_view name) {
  if (name == "opencl") return Gpu{DeviceKind::opencl, 64, 32 * kKiB};
  if (name == "metal") return Gpu{DeviceKind::metal, 32, 32 * kKiB, false};
  Gpu cuda{DeviceKind::cuda, 128, 48 * kKiB, true, {80, 90}};
  if (name == "cuda") return cuda;
  constexpr std::string_view kOneArchitecture = "cuda-sm_";
  if (!name.starts_with(kOneArchitecture)) return std::nullopt;
  cuda.architectures = {0};
  const char* end = name.data() + name.size();
  if (std::from_chars(name.data() + kOneArchitecture.size(), end, cuda.architectures[0]).ptr != end ||
      cuda.architectures[0] < 50)
    return std::nullopt;
  return cuda;
}

/// The host program does so little that the oldest CPU of its architecture serves.
Target with_gpu(const Target& host, const Gpu& gpu, std::string_view name) {
  if (host.is_macos && gpu.kind == DeviceKind::cuda) throw UserError("macOS has no CUDA; choose metal or opencl");
  Target target = *std::ranges::find(known_targets(), host.architecture, &Target::architecture);
  target.name = name;
  target.is_macos = host.is_macos;
  target.gpu = gpu;
  return target;
}

/// Each CPU of an architecture has all the features of those before it.
Target combined(std::vector<Target> cpus, std::string_view name) {
  const auto is_apart = [&](const Target& cpu) { return cpu.is_macos || cpu.architecture != cpus[0].architecture; };
  if (cpus.size() > 1 && std::ranges::any_of(cpus, is_apart))
    throw UserError("the CPUs of '{}' cannot share a library; compile one for each architecture and system", name);
  std::ranges::sort(cpus, {}, [](const Target& cpu) { return cpu.features.size(); });
  cpus.erase(std::ranges::unique(cpus, {}, &Target::name).begin(), cpus.end());
  Target newest = cpus.back();
  newest.name = join(cpus, ",", &Target::name);
  newest.older.assign(cpus.begin(), cpus.end() - 1);
  return newest;
}

bool has_features(const Target& target) {
  return std::ranges::all_of(
      target.features, [](const std::string& feature) { return planish_rt_cpu_has(feature.data(), feature.size()); });
}

}  // namespace

Architecture host_architecture() {
#ifdef __x86_64__
  return Architecture::x86_64;
#else
  return Architecture::aarch64;
#endif
}

std::string_view name_of(Architecture architecture) {
  return architecture == Architecture::x86_64 ? "x86_64" : "aarch64";
}

bool Target::loads_here() const { return architecture == host_architecture() && !is_macos; }

bool Target::runs_here() const {
  if (loads_here() && has_gpu() && survey(gpu.kind).devices.empty()) return false;
  return loads_here() && has_features(oldest());
}

const Target& Target::chosen_here() const {
  if (has_features(*this) || older.empty()) return *this;
  return *std::ranges::find_if(older.rbegin(), older.rend() - 1, has_features);
}

const std::vector<Target>& known_targets() {
  using enum Architecture;
  using enum ByteProducts;
  static const std::string kV2 = "sse3,ssse3,sse4.1,sse4.2,popcnt";
  static const std::string kV3 = kV2 + ",avx,avx2,fma,f16c,bmi,bmi2";
  static const std::string kV4 = kV3 + ",avx512f,avx512dq,avx512bw,avx512vl";
  static const std::string kVnni = kV4 + ",avx512vnni";
  // clang-format off
  static const std::vector<Target> kTargets = {
  //                                                      vector      FMAs, their loads   caches              bytes a cycle
  //                                                      bytes, regs latency     a cycle L1        L2        L3, memory
    {"x86-64-v2", x86_64,  split(kV2, ','), "generic",     16, 16,     1, 4,       2,      32 * kKiB,  256 * kKiB, 16, 6, mixed_pairs, false},
    {"x86-64-v3", x86_64,  split(kV3, ','), "x86-64-v3",   32, 16,     2, 4,       2,      32 * kKiB,  512 * kKiB, 20, 8},
    {"x86-64-v4", x86_64,  split(kV4, ','), "x86-64-v4",   64, 32,     2, 4,       2,      32 * kKiB, 1024 * kKiB, 20, 8},
    {"x86-64-v4-vnni", x86_64, split(kVnni, ','), "x86-64-v4",
                                                           64, 32,     2, 4,       2,      32 * kKiB, 1024 * kKiB, 20, 8, mixed_quads},
    {"x86-64-v4-bf16", x86_64, split(kVnni + ",avx512bf16", ','), "x86-64-v4",
                                                           64, 32,     2, 4,       2,      32 * kKiB, 1024 * kKiB, 20, 8, mixed_quads, true, true},
    {"aarch64",   aarch64, {"neon"},        "neoverse-n1", 16, 32,     4, 4,       3,      64 * kKiB, 1024 * kKiB, 16, 8, signed_pairs},
    {"aarch64-dotprod", aarch64, {"neon", "dotprod"}, "neoverse-n1",
                                                           16, 32,     4, 4,       3,      64 * kKiB, 1024 * kKiB, 16, 8, signed_quads},
    {"aarch64-bf16", aarch64, {"neon", "dotprod", "bf16"}, "neoverse-v1",
                                                           16, 32,     4, 4,       3,      64 * kKiB, 1024 * kKiB, 16, 8, signed_quads, true, true},
  };
  // clang-format on
  return kTargets;
}

std::string target_names() {
  return fmt::format("native, {}, {}, cuda, cuda-sm_NN, opencl, metal", join(known_targets(), ", ", &Target::name),
                     macos_target().name);
}

Target find_target(std::string_view name, bool uses_bf16) {
  std::vector<Target> cpus;
  std::vector<Gpu> gpus;
  for (const std::string& part : split(name, ',')) {
    if (const std::optional<Gpu> gpu = find_gpu(part)) {
      gpus.push_back(*gpu);
    } else {
      cpus.push_back(find_cpu(part, uses_bf16));
    }
  }
  if (gpus.empty() ? cpus.empty() : cpus.size() > 1 || gpus.size() > 1) {
    throw UserError(
        "the target '{}' is not a list of CPUs, a GPU, or a CPU and a GPU, as in x86-64-v3,x86-64-v4 or "
        "arm64-apple-macos,metal",
        name);
  }
  if (gpus.empty()) return combined(cpus, name);
  return with_gpu(cpus.empty() ? Target{.architecture = host_architecture()} : cpus[0], gpus[0], name);
}

}  // namespace planish
