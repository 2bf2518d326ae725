#pragma once

#include <string>

#include "loop/stmt.h"
#include "target/target.h"

namespace planish::codegen {

enum class Format : std::uint8_t { object, assembly, llvm_ir };

/// Compiles the module to position-independent ELF, or to text. Safe on several threads at once.
/// Functions named in `portable` keep to the architecture's baseline, because they run before the CPU check.
std::string emit(const loop::Module& source, const Target& target, Format format = Format::object,
                 const std::set<std::string>& portable = {});

}  // namespace planish::codegen
