// Our own kernels, on TOSA's data and under its bounds.
#pragma once

#include "compiler/driver/pipeline.h"

namespace planish::verify {

/// One operator in one form, on all its sets of data.
struct Conformance {
  std::string name;  ///< TOSA's.
  std::string type;
  std::string form;
  int tests = 0;
  double share = 0;                     ///< The most that was used of any bound.
  std::vector<std::string> objections;  ///< One for each test that failed.
};

/// Gives the outputs of a compiled graph.
using Runner = std::function<std::vector<NamedTensor>(const compiler::Artifact&, const graph::Graph&,
                                                      const std::vector<NamedTensor>& inputs)>;

/// Without `run`, the code runs in this process.
void check_conformance(const compiler::Options& options, const std::function<void(const Conformance&)>& report,
                       const Runner& run = {});

}  // namespace planish::verify
