#pragma once

#include <string>
#include <vector>

#include "base/temporary_folder.h"
#include "target/target.h"

namespace planish::codegen {

/// Runs lld in this process. Give it only objects just written: a damaged one makes it exit.
void run_linker(const std::vector<std::string>& arguments);

/// Links `objects` and the runtime into a shared library that needs only libc and libm.
void link_library(const TemporaryFolder& folder, Architecture architecture, const std::vector<std::string>& objects,
                  const std::string& output);

/// Joins the bytes of `code`, the object at the path `data` and the runtime into one object. Any number of those link
/// into one program.
void link_object(const TemporaryFolder& folder, Architecture architecture, const std::string& code,
                 const std::string& data, const std::string& output);

}  // namespace planish::codegen
