#pragma once

#include <string>

namespace planish::compiler {

/// Throws UserError if the ending of `path` promises something other than an ELF or Mach-O library or object.
void check_library_name(const std::string& path);

}  // namespace planish::compiler
