// Each function returns the path of what it has made among `files`.
#pragma once

#include <string>
#include <vector>

#include "base/temporary_files.h"
#include "target/target.h"

namespace planish::codegen {

/// Runs lld in this process. Give it only objects just written: a damaged one makes it exit.
std::string run_linker(TemporaryFiles& files, const std::string& output, const std::vector<std::string>& arguments);

/// Links `objects` and the runtime into a shared library that needs only libc and libm.
std::string link_library(TemporaryFiles& files, Architecture architecture, const std::vector<std::string>& objects);

/// Joins the objects whose bytes are in `code`, the one at the path `data` and the runtime into one object. Any number
/// of those link into one program.
std::string link_object(TemporaryFiles& files, Architecture architecture, const std::vector<std::string>& code,
                        const std::string& data);

}  // namespace planish::codegen
