#pragma once

#include <functional>
#include <string>

namespace planish::compiler {

/// If PLANISH_DUMP names a folder, writes a file there.
void dump(const std::string& name, const std::function<std::string()>& contents);

}  // namespace planish::compiler
