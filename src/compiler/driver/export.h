#pragma once

#include <optional>

#include "base/input_log.h"
#include "compiler/driver/pipeline.h"

namespace planish::compiler {

struct ExportPaths {
  std::string library;  ///< Ends in .a for an archive or .o for an object. Anything else is a shared library.
  std::string graph;    ///< These two may be empty.
  std::string parameters;

  std::string header() const;
  /// Throws OverwriteError if two of them are the same file, if one is in the InputLog, or if the header's place holds
  /// a file that Planish did not write.
  void check() const;
};

/// Checks and opens the files at once, so that a path that cannot be written fails before the work is done.
class Exporter {
 public:
  explicit Exporter(const ExportPaths& paths);

  /// Compiles, with the linkage and the place of the weights that the paths ask for. An empty name becomes the file's.
  /// All files are written before any appears. `packed` is as for `compile`.
  Artifact write(const EntryGraphs& source, Options options, const Buffer& packed = {});

 private:
  ExportPaths paths_;
  OutputFile library_;
  OutputFile header_;
  std::optional<OutputFile> graph_;
  std::optional<OutputFile> parameters_;
};

}  // namespace planish::compiler
