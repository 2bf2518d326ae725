#include "target/target.h"

#include <unistd.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <tuple>

#include "base/error.h"
#include "base/fork.h"
#include "base/text.h"
#include "base/usage.h"
#include "runtime/os/cpu.h"
#include "target/gpus.h"

namespace planish {
namespace {

constexpr std::int64_t kKiB = 1024;

/// Higher is better. Vector width comes first, since it speeds up every kernel, and since the weights of a library are
/// packed for its best CPU, in panels that the others' vectors must divide.
auto preference(const Target& cpu, bool uses_bf16) {
  return std::tuple(cpu.vector_bytes, uses_bf16 ? cpu.fastest_instruction(ElementType::bf16).speed : 0,
                    cpu.fastest_instruction(ElementType::i8).speed, cpu.features.size(), cpu.name);
}

std::optional<Target> find_core(std::string_view name, bool uses_bf16) {
  const auto found = std::ranges::find(known_cores(), name, &Target::name);
  if (found == known_cores().end()) return std::nullopt;
  Target core = *found;
  if (uses_bf16) core.features.emplace_back("avx512bf16");
  return core;
}

/// The known core that this machine has, if it offers all that core's features.
std::optional<Target> native_core([[maybe_unused]] bool uses_bf16) {
#ifdef __x86_64__
  std::array<unsigned, 4> words{};
  if (!__builtin_cpu_is("amd") || __get_cpuid(1, words.data(), &words[1], &words[2], &words[3]) == 0)
    return std::nullopt;
  // Zen 3 shares its family with Zen 4, but lacks AVX-512.
  const unsigned family = (words[0] >> 8 & 0xfU) + (words[0] >> 20 & 0xffU);
  std::optional<Target> core =
      find_core(family == 0x19 ? "x86-64-zen4" : (family == 0x1a ? "x86-64-zen5" : ""), uses_bf16);
  if (core && core->runs_here()) return core;
#endif
  return std::nullopt;
}

Target native_target(bool uses_bf16) {
  std::vector<Target> cpus = known_targets();
  std::erase_if(cpus, [&](const Target& cpu) {
    return !cpu.runs_here() || (!uses_bf16 && cpu.has_dot_product(ElementType::bf16));
  });
  if (cpus.empty()) throw UserError("this CPU is older than every target; name one with {}", option_name("target"));
  Target target = *std::ranges::max_element(cpus, {}, [&](const Target& cpu) { return preference(cpu, uses_bf16); });
  target = native_core(uses_bf16).value_or(target);
  target.tune_cpu = "native";
#ifdef __x86_64__
  target.prefetches_into_l1 = __builtin_cpu_is("amd");
  if (__builtin_cpu_is("intel") && target.has("avx512f")) target.memory_streams = 8;
#endif
  // Some systems do not report their caches; the row's typical sizes then stand.
  if (const long bytes = sysconf(_SC_LEVEL1_DCACHE_SIZE); bytes > 0) target.l1_bytes = bytes;
  if (const long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) target.l2_bytes = bytes;
  return target;
}

Target find_cpu(std::string_view name, bool uses_bf16) {
  const ForkDelay delay;
  // "cpu" is what Module::device says, and "llvm" is TVM's name for the machine at hand.
  if (name == "native" || name == "cpu" || name == "llvm") return native_target(uses_bf16);
  if (const std::optional<Target> core = find_core(name, uses_bf16)) return *core;
  const auto found = std::ranges::find(known_targets(), name, &Target::name);
  if (found == known_targets().end()) throw UserError("unknown target '{}'; expected one of {}", name, target_names());
  return *found;
}

constexpr int kTuring = 75;

std::optional<Gpu> find_gpu(std::string_view name) {
  if (name == "opencl") return Gpu{DeviceKind::opencl, 64, 32 * kKiB};
  if (name == "metal") return Gpu{DeviceKind::metal, 32, 32 * kKiB, false};
  Gpu cuda{DeviceKind::cuda, 128, 64 * kKiB, true, {kTuring, 80, kHopper}};
  if (name == "cuda") return cuda;
  constexpr std::string_view kOneArchitecture = "cuda-sm_";
  if (!name.starts_with(kOneArchitecture)) return std::nullopt;
  cuda.architectures = {0};
  const char* end = name.data() + name.size();
  if (std::from_chars(name.data() + kOneArchitecture.size(), end, cuda.architectures[0]).ptr != end ||
      cuda.architectures[0] < 50)
    return std::nullopt;
  if (cuda.architectures[0] < kTuring) cuda.shared_bytes = 48 * kKiB;
  // The H100 SXM, the H200 and the GH200 have so many multiprocessors.
  if (cuda.architectures[0] == kHopper) cuda.units = 132;
  return cuda;
}

/// The host program does so little that the baseline CPU of its architecture serves.
Target with_gpu(const Platform& host, const Gpu& gpu, std::string_view name) {
  if (!host.has_cuda && gpu.kind == DeviceKind::cuda) throw UserError("macOS has no CUDA; choose metal or opencl");
  Target target = *std::ranges::find(known_targets(), host.architecture,
                                     [](const Target& cpu) { return cpu.platform.architecture; });
  target.name = name;
  target.platform = host;
  target.gpu = gpu;
  return target;
}

/// The runtime takes the best of these CPUs whose features the machine has.
Target combined(std::vector<Target> cpus, std::string_view name, bool uses_bf16) {
  if (std::ranges::any_of(cpus, [&](const Target& cpu) { return cpu.platform != cpus[0].platform; }))
    throw UserError("the CPUs of '{}' cannot share a library; compile one for each architecture and system", name);
  for (Target& cpu : cpus) {
    if (cpus.size() == 1 || !cpu.pairing) continue;
    if (cpu.tune_cpu != "native") {
      throw UserError(
          "{} cannot share a library, since other CPUs with its features would run its code slowly; name it "
          "alone, or x86-64-v4-vnni in its place",
          cpu.name);
    }
    cpu.name = uses_bf16 ? "x86-64-v4-bf16" : "x86-64-v4-vnni";
    cpu.pairing.reset();
  }
  std::ranges::sort(cpus, {}, [&](const Target& cpu) { return preference(cpu, uses_bf16); });
  cpus.erase(std::ranges::unique(cpus, {}, &Target::name).begin(), cpus.end());
  Target best = cpus.back();
  best.name = join(cpus, ",", &Target::name);
  best.older.assign(cpus.begin(), cpus.end() - 1);
  return best;
}

bool has_features(const Target& target) {
  return std::ranges::all_of(
      target.features, [](const std::string& feature) { return planish_rt_cpu_has(feature.data(), feature.size()); });
}

}  // namespace

bool Target::has(std::string_view feature) const { return std::ranges::find(features, feature) != features.end(); }

bool Gpu::has_hopper() const { return std::ranges::count(architectures, kHopper) > 0; }

const MultiplyInstruction* Gpu::tensor_instruction(ElementType operands, bool on_hopper) const {
  if (on_hopper ? !has_hopper() : architectures.empty() || architectures[0] < kTuring) return nullptr;
  for (const MultiplyInstruction& row : multiply_instructions()) {
    if (row.left == operands && row.feature == (on_hopper ? "sm_90a" : "sm_75")) return &row;
  }
  return nullptr;
}

std::vector<const MultiplyInstruction*> Target::instructions(int operand_bytes) const {
  std::vector<const MultiplyInstruction*> rows;
  for (const MultiplyInstruction& row : multiply_instructions()) {
    const bool fills_vector = row.n == MultiplyInstruction::kAnyWidth || row.n * row.k * operand_bytes == vector_bytes;
    if (size_of(row.right) == operand_bytes && fills_vector && (row.feature.empty() || has(row.feature)))
      rows.push_back(&row);
  }
  return rows;
}

const MultiplyInstruction& Target::fastest_instruction(ElementType operands) const {
  std::vector<const MultiplyInstruction*> rows = instructions(size_of(operands));
  // Words and bf16 have one size, but neither stands in for the other.
  std::erase_if(rows,
                [&](const auto* row) { return (row->left == ElementType::i16) != (operands == ElementType::i16); });
  PLANISH_CHECK(!rows.empty());
  return *std::ranges::max(rows, {}, &MultiplyInstruction::speed);
}

bool Target::multiplies_words() const {
  return !has_gpu() && std::ranges::all_of(cpus(), [](const Target* cpu) {
    return !cpu->fastest_instruction(ElementType::i16).intrinsic.empty();
  });
}

std::vector<const Target*> Target::cpus() const {
  std::vector<const Target*> all(older.size() + 1, this);
  std::ranges::transform(older, all.begin(), [](const Target& cpu) { return &cpu; });
  return all;
}

std::vector<std::string> Target::common_features() const {
  std::vector<std::string> common = features;
  for (const Target& cpu : older) std::erase_if(common, [&](const std::string& feature) { return !cpu.has(feature); });
  return common;
}

const Target& Target::chosen_here() const {
  if (has_features(*this) || older.empty()) return *this;
  return *std::ranges::find_if(older.rbegin(), older.rend() - 1, has_features);
}

bool Target::runs_here() const {
  return loads_here() && has_features(chosen_here()) && !(has_gpu() && survey(gpu.kind).devices.empty());
}

std::string target_names() {
  return fmt::format("native, {}, {}, cuda, cuda-sm_NN, opencl, metal", join(known_targets(), ", ", &Target::name),
                     join(known_cores(), ", ", &Target::name));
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
  if (gpus.empty()) return combined(cpus, name, uses_bf16);
  return with_gpu(cpus.empty() ? kHostPlatform : cpus[0].platform, gpus[0], name);
}

}  // namespace planish
