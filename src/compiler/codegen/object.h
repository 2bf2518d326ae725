#pragma once

#include <string>

#include "ir/loop/stmt.h"
#include "target/target.h"

namespace planish::codegen {

enum class OutputFormat : std::uint8_t { object, assembly, llvm_ir };

/// Read-only bytes under a symbol that the module refers to.
struct Constant {
  std::string symbol;
  std::string_view bytes;
  std::uint64_t alignment = 1;
};

/// A Mach-O object that holds the runtime and `constants` too, as lld cannot join such objects afterwards. It exports
/// only the entry, and the pool for all of a program's models to share.
std::string emit_whole_object(const loop::IrModule& source, const Target& target,
                              const std::vector<Constant>& constants);
/// A static library of such an object.
std::string make_macos_archive(std::string_view object);

/// Functions whose names start with this are compiled for the target's older CPU of that number.
inline std::string prefix_of_older(std::size_t number) { return "older." + std::to_string(number) + "."; }

/// Compiles the module to a position-independent object, or to text. Safe on several threads at once.
/// Functions named in `portable` keep to the architecture's baseline, because they run before the CPU check.
std::string emit(const loop::IrModule& source, const Target& target, OutputFormat format = OutputFormat::object,
                 const std::set<std::string>& portable = {});

/// The functions of a module from number `first` up to `end`.
struct ModulePart {
  std::size_t first;
  std::size_t end;
  bool is_last;  ///< The last part has the data and the entry too.

  bool is_whole() const { return first == 0 && is_last; }
};

/// As `emit`, for an object that is to be linked with those of the other parts.
std::string emit_part(const loop::IrModule& source, ModulePart part, const Target& target,
                      const std::set<std::string>& portable);

}  // namespace planish::codegen
