#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/device_kind.h"

namespace planish {

enum class Architecture : std::uint8_t { x86_64, aarch64 };

/// What one step does with bytes: it multiplies unsigned by signed ones, or two signed ones, and adds up two products
/// or four.
enum class ByteProducts : std::uint8_t { mixed_pairs, mixed_quads, signed_pairs, signed_quads };

/// What a kind of GPU offers. The numbers hold for every device of the kind.
struct Gpu {
  DeviceKind kind = DeviceKind::cpu;
  int units = 0;                  ///< How many blocks a large one works on side by side.
  std::int64_t shared_bytes = 0;  ///< In a block.
  bool has_doubles = true;
  std::vector<int> architectures = {};  ///< For CUDA, those to make machine code for, oldest first: 80 is sm_80.

  /// Whether it has `loop::WarpProduct`.
  bool has_tensor_cores() const { return !architectures.empty() && architectures[0] >= 80; }
};

/// What a machine offers. Kernel generators read these numbers and never ask which instruction set they stand for.
struct Target {
  std::string name;
  Architecture architecture;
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

  ByteProducts byte_products = ByteProducts::mixed_pairs;
  bool widens_halves = true;  ///< Whether it has `loop::widen_half`.
  bool has_bf16_dot = false;
  /// It follows so many misses at once that weights are best prefetched all the way into L1.
  bool prefetches_into_l1 = false;
  bool is_macos = false;
  Gpu gpu = {};  ///< If there is one, it runs the kernels, and the CPU only the host program.
  /// Further CPUs that the same library has code for, oldest first.
  std::vector<Target> older = {};

  bool has_gpu() const { return gpu.kind != DeviceKind::cpu; }
  bool has_byte_dot() const { return byte_products == ByteProducts::mixed_quads; }
  bool has_quad_products() const { return has_byte_dot() || byte_products == ByteProducts::signed_quads; }
  bool multiplies_signed_bytes() const { return byte_products >= ByteProducts::signed_pairs; }
  /// Whether it has `loop::times_power_of_two`.
  bool scales_by_powers() const { return vector_bytes == 64; }
  int float_lanes() const { return vector_bytes / 4; }
  /// Whether this machine can open a library for it. Creating a model may still fail.
  bool loads_here() const;
  bool runs_here() const;
  bool is_native() const { return tune_cpu == "native" && older.empty(); }
  const Target& oldest() const { return older.empty() ? *this : older.front(); }
  /// Of itself and `older`, the one whose code this machine would run.
  const Target& chosen_here() const;
};

constexpr std::int64_t kCacheLineBytes = 64;

Architecture host_architecture();
std::string_view name_of(Architecture architecture);

/// The CPUs under Linux. Within an architecture, from the oldest to the newest.
const std::vector<Target>& known_targets();

/// For messages.
std::string target_names();

/// CPUs of one architecture, a GPU, or a CPU and a GPU, with commas between. A GPU alone has this machine's
/// architecture as its host. "native" is the newest CPU that runs here, with this machine's cache sizes; it asks for
/// the bf16 instructions only if the code `uses_bf16`.
Target find_target(std::string_view name, bool uses_bf16 = false);

}  // namespace planish
