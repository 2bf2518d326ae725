// An adapter as PEFT saves it, under the checkpoint's own names.
#pragma once

#include <map>
#include <set>

#include "io/tensors/tensor_file.h"

namespace planish::importer::models {

/// What LoRA adds to a matrix [outputs, inputs] is b times a. For a stack, both have an axis of experts first.
struct LowRankUpdate {
  io::LazyTensor a;  ///< f32[rank, inputs]
  io::LazyTensor b;  ///< f32[outputs, rank], with the adapter's scale in it.
  /// DoRA's f32[outputs]: the length that each row of the sum is then given.
  std::optional<io::LazyTensor> magnitudes = {};
};

struct PeftAdapter {
  std::map<std::string, LowRankUpdate> updates;  ///< By the name of the matrix.
  /// Whole tensors that take the place of the model's.
  std::vector<io::LazyTensor> replacements;
  /// The names of those that were trained as copies, and so are no longer tied to another tensor.
  std::set<std::string> copies;
  /// Before its release 0.19, PEFT took every stack for [experts, inputs, outputs].
  bool takes_stacks_as_transposed = false;
};

/// The update of the transposes of a stack's matrices.
LowRankUpdate transposed_stacks(const LowRankUpdate& update);

/// `config` is the path of adapter_config.json. Throws FormatError, naming `adapter`, for what is not plain LoRA,
/// rsLoRA or DoRA.
PeftAdapter read_peft(const std::string& config, const io::TensorFile& tensors, const std::string& adapter);

/// `factor` in f32, times `scale`.
io::LazyTensor scaled_factor(const io::LazyTensor& factor, double scale);

}  // namespace planish::importer::models
