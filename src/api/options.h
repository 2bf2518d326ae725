// The one translation from the public options to those of the importers and the compiler. Each function throws
// UsageError for a value that an option cannot take.
#pragma once

#include "compiler/driver/options.h"
#include "import/model.h"
#include "planish/model.h"

namespace planish::detail {

/// Returns whether the options give weights, in a file or as arrays.
bool has_weights(const CompileOptions& options);

/// Returns whether an option is given that only a language model takes.
bool has_language_options(const CompileOptions& options);

/// What `name` is, given what the options tell about it.
importer::ModelSource find_source(const std::string& name, const CompileOptions& options);

importer::ImportOptions import_options(const CompileOptions& options);

/// Reads no file, so callers check the options with this before they load a model. Calibration and tuning are left out.
compiler::Options compiler_options(const CompileOptions& options);

/// Refuses the options that only networks take.
void check_for_language_model(const CompileOptions& options);

/// Refuses samples that f32 has no use for.
void check_for_network(const CompileOptions& options);

/// Refuses every option that would need a compilation, since `source` is a library.
void check_for_library(const importer::ModelSource& source, const CompileOptions& options);

/// Throws UserError if this machine cannot open a library for `target`, or lacks its GPU.
void require_loadable(const Target& target);

}  // namespace planish::detail
