#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/device_kind.h"
#include "target/instructions.h"
#include "target/platform.h"

namespace planish {

/// What a kind of GPU offers. The numbers hold for every device of the kind.
struct Gpu {
  DeviceKind kind = DeviceKind::cpu;
  int units = 0;                  ///< How many blocks a large device works on side by side.
  std::int64_t shared_bytes = 0;  ///< In a block.
  bool has_doubles = true;
  std::vector<int> architectures = {};  ///< For CUDA, those to make machine code for, oldest first: 80 is sm_80.

  /// True if threads run in warps of 32 that can exchange registers.
  bool has_warps() const { return kind == DeviceKind::cuda; }
  /// True if the library has machine code for Hopper, with the instructions of sm_90a.
  bool has_hopper() const;
  /// The row of `multiply_instructions` with which a warp multiplies `operands` on every architecture, or with
  /// `on_hopper` a group of four warps there. Null if there is none.
  const MultiplyInstruction* tensor_instruction(ElementType operands, bool on_hopper = false) const;
};

constexpr int kHopper = 90;
/// In a block of a launch that only Hopper runs.
constexpr std::int64_t kHopperSharedBytes = std::int64_t{227} * 1024;

/// How a CPU runs paired products, if its adders have pipes of their own.
struct PairingCosts {
  double speed;  ///< Of a tile in which two vectors of three are paired, over a plain one.
  /// Each instruction should broadcast its number from memory. Otherwise a number is broadcast once, into a register.
  bool broadcasts_from_memory;
};

/// A platform and a set of CPU features, with the numbers that the cost models need. Kernel generators read those
/// numbers and the multiply instructions, and never ask for a feature by name.
struct Target {
  std::string name;
  Platform platform = kHostPlatform;
  std::vector<std::string> features;  ///< In LLVM's spelling. The code uses no others, and checks for these at load.
  std::string tune_cpu;               ///< LLVM's scheduling model; "native" is this machine's.

  int vector_bytes;
  int vector_registers;
  int fma_per_cycle;
  int fma_latency;
  int loads_per_cycle;

  std::int64_t l1_bytes;
  std::int64_t l2_bytes;
  int l3_bytes_per_cycle;
  int memory_bytes_per_cycle;

  /// The CPU follows so many cache misses at once that weights are best prefetched all the way into L1.
  bool prefetches_into_l1 = false;
  bool drops_prefetch_bursts = false;  ///< Prefetches that find its queue full are lost, and do not wait.
  int memory_streams = 2;              ///< In how many pages at once a core reads memory fastest: 1, 2, 4 or 8.
  std::optional<PairingCosts> pairing = {};
  Gpu gpu = {};  ///< If there is one, it runs the kernels, and the CPU only the host program.
  /// Further CPUs that the same library has code for, the least preferred first. Their vectors are no wider than this
  /// one's, but their features need not be a subset of its own.
  std::vector<Target> older = {};

  bool has(std::string_view feature) const;
  bool has_gpu() const { return gpu.kind != DeviceKind::cpu; }
  int float_lanes() const { return vector_bytes / 4; }

  /// The rows of `multiply_instructions` that this CPU has at its vector width, for operands of `operand_bytes`.
  std::vector<const MultiplyInstruction*> instructions(int operand_bytes) const;
  /// The fastest of those for numbers like `operands`.
  const MultiplyInstruction& fastest_instruction(ElementType operands) const;
  /// True if one instruction adds several products of such numbers to each 32-bit accumulator.
  bool has_dot_product(ElementType operands) const { return fastest_instruction(operands).accumulates(); }

  /// True if every CPU of the library multiplies words, which are 16-bit integers, at least as fast as f32.
  bool multiplies_words() const;

  // True if the CPU has `loop::widen_half`, `loop::narrow_to_bf16` and `loop::times_power_of_two`.
  bool widens_halves() const { return has("f16c") || has("neon"); }
  bool narrows_to_bf16() const { return has("avx512bf16") || has("bf16"); }
  bool scales_by_powers() const { return has("avx512f"); }

  /// Every CPU of the library: `older`, then this one.
  std::vector<const Target*> cpus() const;
  const Target& oldest() const { return older.empty() ? *this : older.front(); }
  /// The features that all of `cpus` need.
  std::vector<std::string> common_features() const;
  /// Of `cpus`, the one whose code this machine would run, or else the oldest.
  const Target& chosen_here() const;
  /// True if this machine can open a library for the target. Creating a model may still fail.
  bool loads_here() const { return platform == kHostPlatform; }
  bool runs_here() const;
  bool is_native() const { return tune_cpu == "native" && older.empty(); }
};

constexpr std::int64_t kCacheLineBytes = 64;

/// The CPUs that have a name. The first of an architecture is its baseline.
const std::vector<Target>& known_targets();

/// Cores that have the features of a known target and costs of their own, so that the runtime cannot tell them from it.
const std::vector<Target>& known_cores();

/// Every name that `find_target` takes, as a list for messages.
std::string target_names();

/// CPUs of one platform, a GPU, or a CPU and a GPU, with commas between. A GPU alone has this machine's platform as its
/// host. "native" is the best CPU that runs here, with this machine's cache sizes. The bf16 instructions count in that
/// choice, and in the order of a library's CPUs, only if the code `uses_bf16`.
Target find_target(std::string_view name, bool uses_bf16 = false);

}  // namespace planish
