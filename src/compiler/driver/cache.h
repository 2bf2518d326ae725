// Compiled libraries, kept on disk under a digest of all that went into them. See docs/models.md.
#pragma once

#include "compiler/driver/pipeline.h"
#include "run/code.h"

namespace planish::compiler {

/// The folder for what is kept between processes. Empty if the environment names none.
std::string cache_root();

/// Loads the shared library for `source`, compiling it unless the cache has it. A cache that is damaged, full or
/// read-only only costs time. A `weights_identity` stands for the values of all weights, so that finding the library
/// reads none.
run::Code load_compiled(const graph::Graph& source, const Options& options, const std::string& weights_identity = {});

struct Loaded {
  run::Code code;
  Buffer parameters;
};

/// The same for a model too large to read at each start. `identity` stands for it, and changes whenever it does; if it
/// is empty, nothing is cached. `build` is called only to compile. The packed weights are mapped from the cache.
Loaded load_by_identity(const std::string& identity, const Options& options,
                        const std::function<graph::GraphPtr(Options&)>& build);

}  // namespace planish::compiler
