// Searches the generators' knobs. Layers are timed where they stand in the model, with the caches as they find them
// there. Each round compiles the model once, with one untried setting in every layer that has any left.
#pragma once

#include "compiler/driver/samples.h"
#include "compiler/driver/tuning_record.h"

namespace planish::compiler {

struct TuningProgress {
  std::string record;  ///< The file.
  int rounds = 0;
  int tried = 0;   ///< Settings, those of earlier searches included.
  int left = 0;    ///< More may appear when a layer changes its algorithm.
  int wrong = 0;   ///< Rounds that were thrown away because their outputs differed.
  int layers = 0;  ///< That later compiles change.
  double seconds = 0;
  double untuned_seconds = 0;  ///< Of a run. Zero until the final race.
  double tuned_seconds = 0;
};

struct TuningJob {
  Sample sample;
  int threads = 0;
  double seconds = 60;
  /// Called now and then. False ends the search at once, with the record saved.
  std::function<bool(const TuningProgress&)> proceed;
};

/// Goes on from the record, if there is one.
TuningProgress tune(const graph::Graph& source, const Options& options, const TuningJob& job);

}  // namespace planish::compiler
