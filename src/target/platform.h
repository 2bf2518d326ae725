// The systems that a library can be compiled for, as data.
#pragma once

#include <cstdint>
#include <string_view>

namespace planish {

enum class Architecture : std::uint8_t { x86_64, aarch64 };

enum class ObjectFormat : std::uint8_t { elf, mach_o };

/// An architecture under an operating system: all that linking and loading depend on.
struct Platform {
  Architecture architecture;
  std::string_view system;  ///< As the graph JSON names it.
  std::string_view triple;  ///< LLVM's.
  ObjectFormat format = ObjectFormat::elf;
  bool needs_frame_pointers = false;
  bool has_cuda = true;

  bool operator==(const Platform&) const = default;
};

inline constexpr Platform kLinuxX86{Architecture::x86_64, "linux", "x86_64-unknown-linux-gnu"};
inline constexpr Platform kLinuxArm{Architecture::aarch64, "linux", "aarch64-unknown-linux-gnu"};
inline constexpr Platform kMacos{.architecture = Architecture::aarch64,
                                 .system = "macos",
                                 .triple = "arm64-apple-macosx13.0.0",
                                 .format = ObjectFormat::mach_o,
                                 .needs_frame_pointers = true,
                                 .has_cuda = false};

#ifdef __x86_64__
inline constexpr Platform kHostPlatform = kLinuxX86;
#else
inline constexpr Platform kHostPlatform = kLinuxArm;
#endif

constexpr std::string_view name_of(Architecture architecture) {
  return architecture == Architecture::x86_64 ? "x86_64" : "aarch64";
}

}  // namespace planish
