#pragma once

#include "compiler/driver/entries.h"

namespace planish::compiler {

/// The text of OUT.h: the whole C interface, and the function that returns this model's.
std::string make_header(const EntryBodies& bodies, const std::string& name);

/// Tells if a file that begins with `start` came from `make_header`, of any release.
bool is_our_header(std::string_view start);

}  // namespace planish::compiler
