#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace planish {

enum class Architecture : std::uint8_t { x86_64, aarch64 };

/// What one step does with bytes: it multiplies unsigned by signed ones, or two signed ones, and adds up two products
/// or four.
enum class ByteProducts : std::uint8_t { mixed_pairs, mixed_quads, signed_pairs, signed_quads };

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

  bool has_byte_dot() const { return byte_products == ByteProducts::mixed_quads; }
  bool has_quad_products() const { return has_byte_dot() || byte_products == ByteProducts::signed_quads; }
  bool multiplies_signed_bytes() const { return byte_products >= ByteProducts::signed_pairs; }
  int float_lanes() const { return vector_bytes / 4; }
  bool runs_here() const;
};

constexpr std::int64_t kCacheLineBytes = 64;

Architecture host_architecture();
std::string_view name_of(Architecture architecture);

/// Within an architecture, from the oldest to the newest.
const std::vector<Target>& known_targets();

/// A known target by name, or "native": the newest that runs here, with this machine's cache sizes.
Target find_target(std::string_view name);

}  // namespace planish
