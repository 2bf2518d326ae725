#pragma once

#include "import/input_shapes.h"
#include "import/model_source.h"
#include "import/picture_settings.h"
#include "io/tensors/tensor_file.h"

namespace planish::importer {

struct ImportOptions {
  InputShapes shapes;
  /// All the weights of a zoo or timm model, or those that replace some of an ONNX or language model's own.
  std::optional<io::TensorFile> weights;
  std::int64_t context = 0;   ///< The most tokens that a language model holds. 0 is the model's own limit.
  bool stateful = false;      ///< An ONNX model's KV cache becomes state.
  std::string quantize = {};  ///< A type or a mix for a language model's weights, in lower case. Empty keeps theirs.
  std::string lora = {};      ///< Names an adapter for a language model.
};

/// A model's graph, and what else its library carries.
struct ModelGraph {
  graph::GraphPtr graph;
  PictureSettings pictures = {};
  bool has_seeded_weights = false;
  std::string attachment = {};  ///< A language model's tokenizer and settings. Empty for any other model.
  bool is_stateful = false;
  /// A hash of all that the model's files and the options say, bar the weights' values. It is not taken from the graph,
  /// so `pack` still recognises the model after an importer has changed.
  std::string fingerprint = {};
  /// The file's tensors that are not weights, by name: the graph::hash_of one whose values the importer built into the
  /// graph, and an empty string for one that nothing reads.
  std::map<std::string, std::string> fixed_tensors = {};
  /// The names in `fixed_tensors` that an ONNX model holds in `Constant` nodes, and not in its initialisers.
  std::vector<std::string> constant_nodes = {};
  /// The tensors whose types no array has, by name, as graph::narrowed takes them. The graph holds each element in a
  /// byte.
  std::map<std::string, std::string> narrow_types = {};
  /// The operator of each node of an ONNX model, by the node's label. Profiles show them.
  std::map<std::string, std::string> operator_types = {};
  /// Unless empty, this stands for the values of the weights in the cache's key, since reading would quantise them.
  std::string weights_identity = {};

  /// All of the above but the graph, the attachment and the weights' identity, as JSON.
  std::string annotations() const;
};

/// Throws UserError for a source that is a library or holds no model, and for an option that does not apply to it.
ModelGraph import_graph(const ModelSource& source, const ImportOptions& options = {});

/// The picture settings of the source's repository, if one of the graph's inputs could be a picture.
PictureSettings picture_settings_for(const graph::Graph& graph, const ModelSource& source);

}  // namespace planish::importer
