// Judges what the compiler works out before the run, against the model's nodes taken one at a time.
#pragma once

#include "ir/graph/interpreter.h"
#include "verify/layers.h"

namespace planish::verify {

/// Computes values that need no input. It shares only the primitives' definitions with the compiler's folding, so that
/// a fault there shows.
class Unfolded {
 public:
  explicit Unfolded(SizeValues sizes = {}) : sizes_(std::move(sizes)) {}

  /// In its declared type.
  HostTensor value_of(graph::Value value);

 private:
  SizeValues sizes_;
  std::map<graph::Value, HostTensor> known_;
};

struct Constants {
  std::int64_t count = 0;
  std::vector<LayerVerdict> wrong;  ///< Each names the first node of the model whose result departs.
};

/// Covers what the importer folded, and each computed constant or weight that a node of the run reads. Tests give
/// another `fold` than the compiler's.
Constants judge_constants(const graph::Graph& source, const SizeValues& sizes,
                          const std::function<HostTensor(graph::Value)>& fold = graph::precompute);

}  // namespace planish::verify
