// Folders whose layers are quantised. docs/quantized-folders.md lists the methods.
#pragma once

#include <map>
#include <set>

#include "import/model_source.h"
#include "import/models/config_keys.h"
#include "io/tensors/tensor_file.h"

namespace planish::importer::models {

/// A checkpoint in which each quantised layer is one tensor, [outputs, inputs] or [experts, outputs, inputs]. The other
/// members go by the names of those tensors.
struct FolderWeights {
  io::TensorFile tensors;
  std::set<std::string> were_quantized = {};
  /// In f32, one more factor for a whole matrix, or for each of a stack.
  std::map<std::string, io::LazyTensor> scales = {};
  /// Column i of such a tensor multiplies input order[i].
  std::map<std::string, Extents> input_orders = {};
};

class LayerParts;

/// How a folder says that it is quantised, if it does.
class FolderQuantization {
 public:
  /// Takes the settings out of `config`. Throws FormatError for an unknown method.
  FolderQuantization(nlohmann::json& config, const std::string& model);

  /// Opens the folder's weights, if it has any. Reads only the small tensors that give a layer's shape and the order of
  /// its columns.
  std::optional<FolderWeights> open(const Repository& repository);

 private:
  void choose_method(const std::string& usual);
  /// Older tools keep the settings in a file of their own. Does nothing if the method is known already.
  void look_in(const Repository& repository, const std::string& file, const std::string& method);
  /// AutoGPTQ names the file of weights after the settings.
  std::optional<io::TensorFile> open_gptq_file(const Repository& repository);

  std::string model_;
  std::optional<ConfigKeys> keys_;
  void (*join_)(ConfigKeys& keys, LayerParts& parts) = nullptr;
};

}  // namespace planish::importer::models
