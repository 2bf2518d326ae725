#pragma once

#include <optional>

#include "base/file.h"
#include "compiler/pipeline.h"

namespace planish::compiler {

struct ExportPaths {
  std::string library;  ///< Ends in .a for an archive or .o for an object. Anything else is a shared library.
  std::string graph;    ///< These two may be empty.
  std::string parameters;

  std::string header() const;
  /// Throws UserError if two of them, or one of them and one of `sources`, are the same file.
  void check(const std::vector<std::string>& sources = {}) const;
};

/// Opens the files at once, so that a path that cannot be written fails before the work is done.
class Exporter {
 public:
  explicit Exporter(const ExportPaths& paths);

  /// Compiles, with the linkage and the place of the weights that the paths ask for. An empty name becomes the file's.
  /// All files are written before any appears.
  Artifact write(const graph::Graph& graph, Options options);

 private:
  ExportPaths paths_;
  AtomicFile library_;
  AtomicFile header_;
  std::optional<AtomicFile> graph_;
  std::optional<AtomicFile> parameters_;
};

}  // namespace planish::compiler
