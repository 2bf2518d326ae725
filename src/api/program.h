#pragma once

#include "base/input_log.h"
#include "compiler/driver/options.h"
#include "compiler/driver/samples.h"
#include "import/input_shapes.h"
#include "planish/model.h"

namespace planish::detail {

/// What a Model is compiled from.
struct Program {
  /// Throws UserError for an option that cannot be.
  Program(graph::GraphPtr from, const CompileOptions& given, std::string annotations = "{}");

  graph::GraphPtr graph;
  compiler::Options options;  ///< Without a name, unless the user chose one.
  int threads;
  int device;
  std::vector<OpenedFile> sources;  ///< What exporting must not overwrite.
  std::vector<compiler::Sample> samples;
};

/// Throws UserError for a size that is neither a count nor a name.
importer::InputShapes chosen_shapes(const CompileOptions& options);

/// As `planish::pack`.
void pack_graph(const graph::Graph& graph, const std::filesystem::path& library, const std::filesystem::path& params,
                const CompileOptions& options, const std::string& annotations = "{}");

}  // namespace planish::detail
