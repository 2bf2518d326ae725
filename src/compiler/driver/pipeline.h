#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>

#include "base/file.h"
#include "base/temporary_files.h"
#include "compiler/driver/entries.h"
#include "compiler/driver/options.h"
#include "compiler/passes/low_precision.h"
#include "io/source.h"

namespace planish::compiler {

/// The files that a compilation made. They are deleted with the last copy of this.
struct Artifact {
  std::shared_ptr<TemporaryFiles> files;
  std::string library;  ///< Empty if the library went to a sink.
  std::uint64_t library_bytes = 0;
  std::string parameters;  ///< Empty if the weights are in the library.
  std::string header_text;
  std::string description;
  std::vector<kernels::Step> steps;
};

/// Runs the passes. The result computes what `source` does.
graph::GraphPtr optimize(const graph::Graph& source, const Options& options = {});

/// Runs the passes up to the one that gives products low precision.
graph::GraphPtr optimize_in_floats(const graph::Graph& source, const Options& options);
/// Lists what that pass would round.
std::vector<passes::LowPrecisionOperand> low_precision_operands(const graph::Graph& graph, const Options& options);

/// Gives a program for the target, and then one for each of its older CPUs.
std::vector<kernels::Program> lower_for_each_cpu(graph::Graph& optimized, const kernels::KernelOptions& options);

/// If PLANISH_DUMP names a folder, writes the IR there after each stage.
/// Separate parameters go to `parameters_path`, if there is one, and outlive the artifact.
/// `packed`, unless empty, is a parameter file for the same code, whose weights take the place of those of `source`.
/// If there is a `library_sink`, the library goes there and not into a file of the artifact.
Artifact compile(const EntryGraphs& source, const Options& options, const std::string& parameters_path = {},
                 const Buffer& packed = {}, const io::Sink& library_sink = {});

/// Compiles the result of `optimize`, into a library that holds no recipe and is only run here.
Artifact compile_optimized(graph::Graph& optimized, const Options& options);

/// Compiles the kernels that this machine would run, and adds an output to `optimized` for each trace's copy.
std::pair<Artifact, std::vector<kernels::Trace>> compile_traced(graph::Graph& optimized, const Options& options,
                                                                kernels::Tracing tracing);

/// Throws UserError if the library with this description is in int8, and `ranges`, which were calibrated on `source`,
/// are not of the operands that it rounds.
void require_same_calibration(const graph::Graph& source, const nlohmann::ordered_json& description,
                              const std::vector<HostTensor>& ranges);

/// Writes the parameter file of `source` for the library with this description, by following its recipe.
/// Throws UserError unless that was compiled from the same graph, or from a model whose files had this `fingerprint`.
void pack(const EntryGraphs& source, const nlohmann::ordered_json& description, AtomicFile& file,
          const std::vector<HostTensor>& ranges = {}, const std::string& fingerprint = {});

}  // namespace planish::compiler
