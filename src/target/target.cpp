#include "target/target.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/error.h"
#include "base/text.h"
#include "runtime/cpu.h"
#include "target/gpus.h"

namespace planish {
namespace {

constexpr std::int64_t kKiB = 1024;

Target native_target() {
  const auto& targets = known_targets();
  const auto newest = std::ranges::find_if(targets.rbegin(), targets.rend(), &Target::runs_here);
  if (newest == targets.rend()) throw UserError("this CPU is older than every target; name one with --target");
  Target target = *newest;
  target.tune_cpu = "native";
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

Target find_cpu(std::string_view name) {
  if (name == "native") return native_target();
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
  return loads_here() && std::ranges::all_of(features, [](const std::string& feature) {
           return planish_rt_cpu_has(feature.data(), feature.size());
         });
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
    {"aarch64",   aarch64, {"neon"},        "neoverse-n1", 16, 32,     4, 4,       3,      64 * kKiB, 1024 * kKiB, 16, 8, signed_pairs},
    {"aarch64-dotprod", aarch64, {"neon", "dotprod"}, "neoverse-n1",
                                                           16, 32,     4, 4,       3,      64 * kKiB, 1024 * kKiB, 16, 8, signed_quads},
  };
  // clang-format on
  return kTargets;
}

std::string target_names() {
  return fmt::format("native, {}, {}, cuda, cuda-sm_NN, opencl, metal", join(known_targets(), ", ", &Target::name),
                     macos_target().name);
}

Target find_target(std::string_view name) {
  std::vector<Target> cpus;
  std::vector<Gpu> gpus;
  for (const std::string& part : split(name, ',')) {
    if (const std::optional<Gpu> gpu = find_gpu(part)) {
      gpus.push_back(*gpu);
    } else {
      cpus.push_back(find_cpu(part));
    }
  }
  if (cpus.size() > 1 || gpus.size() > 1 || (cpus.empty() && gpus.empty()))
    throw UserError("the target '{}' is not a CPU, a GPU or one of each, as in arm64-apple-macos,metal", name);
  if (gpus.empty()) return cpus[0];
  return with_gpu(cpus.empty() ? Target{.architecture = host_architecture()} : cpus[0], gpus[0], name);
}

}  // namespace planish
