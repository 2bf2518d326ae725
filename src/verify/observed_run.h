// A run of compiled code with the state before and after it, so that the interpreter can start from the same state.
#pragma once

#include "compiler/kernels/program.h"
#include "run/library.h"

namespace planish::verify {

/// The inputs of the run that is judged, and of an earlier run that fills the session's state for it.
struct TrialInputs {
  /// A trial in a new session.
  TrialInputs(std::vector<NamedTensor> judged) : inputs(std::move(judged)) {}  // NOLINT(google-explicit-constructor)

  std::vector<NamedTensor> inputs;
  std::vector<NamedTensor> prefill;  ///< Empty if there is no earlier run.
};

/// For a language model: a prefill of seeded tokens, over several pages if the context allows, and one decode step.
TrialInputs decode_step(const graph::Graph& model);

struct ObservedRun {
  graph::SessionState before;
  std::vector<NamedTensor> outputs;
  std::vector<NamedTensor> states;  ///< After the run.

  /// The result of each trace, for a library that was compiled with `traces`.
  std::vector<NamedTensor> results_of(const std::vector<kernels::Trace>& traces) const;
};

/// Runs the trial in a new session, which draws the same random numbers as the interpreter.
ObservedRun observe_run(const run::Library& library, const TrialInputs& trial, int threads);

}  // namespace planish::verify
