// What the runtime must know of a program to launch it on a GPU as one graph, and to keep that graph from run to run.
#pragma once

#include "compiler/driver/entries.h"

namespace planish::compiler {

/// The sizes that the arguments of the program's steps, or the bytes of its temporaries, depend on.
std::set<std::string> launch_sizes(const kernels::Program& program);

/// The commands that read verdicts: sizes that only requirements use. Empty unless the program can defer all of them,
/// and so never waits for the device between its kernels. See runtime/gpu/checks.h.
std::vector<kernels::command::Measure> deferred_verdicts(const EntryBody& body);

/// The checks that a run can leave out when it defers its verdicts. It does so only with sequence inputs that the
/// runtime has made itself, or has found sound in runtime/core/batch.c.
struct SettledChecks {
  std::set<int> requirements;
  std::set<int> steps;  ///< Those that serve nothing but these requirements.
};
SettledChecks settled_checks(const EntryBody& body);

/// Returns true if the results stay the same when the pool of pages and the block table are larger than the rows need,
/// whatever the spare pages hold.
bool ignores_spare_pages(const graph::Graph& graph);

}  // namespace planish::compiler
