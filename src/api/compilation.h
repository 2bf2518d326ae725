#pragma once

#include "api/options.h"
#include "base/input_log.h"
#include "compiler/driver/export.h"
#include "compiler/driver/samples.h"
#include "run/code.h"

namespace planish::detail {

/// A graph, with its options checked, its int8 layers chosen and its tuning record read: all that the compiler
/// needs. Every way to compile a model, in a program or in a command, goes through this.
struct Compilation {
  Compilation(importer::ModelGraph model, const CompileOptions& given);
  /// For a graph that no file describes, such as that of a traced function.
  Compilation(graph::GraphPtr from, const CompileOptions& given);

  /// As `other`, for a graph that differs from its own only in the values of weights. Calibrates again, and throws
  /// UserError if the layers that are in int8 now miss the error budget.
  Compilation(const Compilation& other, graph::GraphPtr changed);

  /// Checks the options, and then imports the model.
  static std::shared_ptr<Compilation> of(const importer::ModelSource& source, const CompileOptions& given);

  /// The library, from the cache if it is there. Throws UserError if this machine cannot open it.
  run::Code load() const;
  /// Compiles into the exporter's files. `packed`, unless empty, takes the place of the graph's weights.
  compiler::Artifact write(compiler::Exporter& exporter, const ExportOptions& how, const Buffer& packed = {}) const;
  /// Compares the outputs with those in f32, on `samples`, or without any on generated inputs.
  std::vector<OutputError> measure_error() const;

  graph::GraphPtr graph;
  compiler::Options options;
  std::string chosen_name;  ///< Empty unless the user named the library.
  int threads;
  int device;
  std::vector<OpenedFile> sources;  ///< The files that exporting must not overwrite.
  std::string weights_identity;     ///< As in importer::ModelGraph.
  std::vector<compiler::Sample> samples;
  std::optional<PrecisionReport> int8_report;  ///< Kept from the check of the budget. It counts no products.

 private:
  Compilation(graph::GraphPtr from, std::string annotations, std::string attachment, const CompileOptions& given);
};

/// As `planish::pack`.
void pack_graph(const graph::Graph& graph, const std::filesystem::path& library, const std::filesystem::path& params,
                const CompileOptions& options, const std::string& annotations = "{}",
                const std::string& fingerprint = {});

}  // namespace planish::detail
