#pragma once

#include "import/models/hyperparameters.h"
#include "import/models/names.h"
#include "ir/graph/graph.h"

namespace planish::importer::models {

/// The graph of a model with GGUF's names. Its inputs are `tokens`, which follow those that the session has seen, and
/// `logits_at`, the places among them for which it gives `logits`. Throws UserError for a tensor that is missing, has
/// the wrong shape, or has no place in the architecture, under the name that `names` has for it.
graph::GraphPtr build_decoder(const io::TensorFile& file, const TensorNames& names, const Hyperparameters& model);

}  // namespace planish::importer::models
