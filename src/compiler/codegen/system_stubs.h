#pragma once

#include <string>
#include <vector>

#include "base/temporary_files.h"
#include "target/target.h"

namespace planish::codegen {

/// Makes empty stand-ins for libc.so.6 and libm.so.6 among `files`, and returns their paths. Linking against them needs
/// no sysroot, and records the symbol versions of glibc 2.34; without versions, memcpy and expf bind to obsolete ones.
std::vector<std::string> make_system_stubs(TemporaryFiles& files, Architecture architecture);

}  // namespace planish::codegen
