// How a Module takes and gives weights by name. Packing them needs the interpreter, which libplanish_runtime does not
// hold, so libplanish lends it a WeightPacker when it is loaded.
#pragma once

#include "base/buffer.h"
#include "planish/module.h"

namespace planish::detail {

/// What a module knows of the weights that it runs with.
struct HeldWeights {
  Buffer packed = {};  ///< The contents of a parameter file. Empty while the weights are the library's own, or absent.
  std::shared_ptr<const Compilation> source = {};  ///< What a Model was compiled from. Null for any other module.
  bool is_source_current = false;                  ///< The graph of `source` has the weights that were packed.
};

struct WeightPacker {
  /// Returns `held` with some of its weights replaced.
  HeldWeights (*replace)(const Module& module, const HeldWeights& held, const WeightMap& weights);
  WeightMap (*read)(const Module& module, const HeldWeights& held);
};

[[gnu::visibility("default")]] void set_weight_packer(const WeightPacker* packer);

}  // namespace planish::detail
