// What the tuner knows of one model on one kind of CPU. docs/tuning.md describes the file.
#pragma once

#include "compiler/driver/options.h"

namespace planish::compiler {

struct TuningRecord {
  struct LayerSearch {
    kernels::KnobSettings best;
    double time = 1;  ///< With `best`, as a share of the untuned time.
    std::set<kernels::KnobSettings> tried;
  };

  std::map<std::string, LayerSearch> layers;  ///< The search so far.
  kernels::Tuning confirmed;                  ///< What has won a race of the whole model. Compiling uses only this.
};

/// Returns whether `target` has tuning records. That is this CPU, or a GPU.
bool is_tunable(const Target& target);

/// Throws UserError if the environment names no folder for it.
std::string tuning_path(const graph::Graph& source, const Options& options);

/// An absent or damaged record reads as an empty one. Throws UserError for one that a newer Planish wrote.
TuningRecord read_tuning_record(const std::string& path);
void write_tuning_record(const std::string& path, const TuningRecord& record);

/// What `tune` confirmed for this model and these options, if their target is native.
kernels::Tuning find_tuning(const graph::Graph& source, const Options& options);

}  // namespace planish::compiler
