#pragma once

#include <nlohmann/json_fwd.hpp>

#include "cli/command.h"
#include "compiler/driver/calibration.h"
#include "compiler/driver/pipeline.h"
#include "import/model.h"

namespace planish::cli {

/// Which model, and how to compile it. Every command that takes a MODEL has these.
struct ModelArguments {
  std::string model;
  std::vector<std::string> shapes;
  std::string weights;
  std::string target;
  std::string precision;
  std::string calibrate;
  std::string optimize;
  std::string libraries;
  std::string level;
  std::int64_t context = 0;
  bool exact = false;
  bool untuned = false;
  bool json = false;
  /// For a command that reports on the error of int8, and so must take a model that is too far off to ship.
  bool takes_any_error = false;

  /// These options, then `others`.
  std::vector<Option> options_and(const std::vector<Option>& others);

  bool has_compile_options() const {
    return exact || untuned || context != 0 || !(precision.empty() || precision == "f32") ||
           !(target + calibrate + optimize + weights + libraries + level).empty();
  }
  importer::InputShapes input_shapes() const;
  /// The local path of MODEL if it is one file. Downloads it if need be.
  std::optional<std::string> file() const;
  /// Throws UserError if MODEL is a library.
  importer::Model load() const;
  /// Those of --calibrate.
  std::vector<compiler::Sample> samples(const importer::Model& loaded) const;
  /// Calibrated, and with what the tuner has found, if `loaded` has a graph.
  compiler::Options compile_options(const importer::Model& loaded) const;
  /// What the precision costs on `samples`. It is measured once for a command.
  const std::vector<compiler::Deviation>& measure_error(const importer::Model& loaded, const compiler::Options& options,
                                                        const std::vector<compiler::Sample>& samples) const;

 private:
  mutable std::optional<std::vector<compiler::Deviation>> measured_;
};

/// To standard output.
void print_json(const nlohmann::ordered_json& report);
/// A line for each of the "inputs" and "outputs".
void print_signature(const nlohmann::ordered_json& description);
/// Sizes and requirements.
void print_library(const nlohmann::ordered_json& description, std::uint64_t library_bytes);

}  // namespace planish::cli
