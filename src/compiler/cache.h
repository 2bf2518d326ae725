// Compiled libraries, kept on disk under a digest of all that went into them. See docs/models.md.
#pragma once

#include "compiler/pipeline.h"
#include "loader/code.h"

namespace planish::compiler {

/// Loads the shared library for `source`, compiling it unless the cache has it. A cache that is damaged, full or
/// read-only only costs time.
loader::Code load_compiled(const graph::Graph& source, const Options& options);

}  // namespace planish::compiler
