#pragma once

#include <memory>
#include <set>

#include "import/models/hyperparameters.h"
#include "import/models/names.h"
#include "import/models/terms/matrix_terms.h"
#include "ir/layers/experts.h"

namespace planish::importer::models {

/// A matrix, [outputs, inputs], and its bias if it has one. Neither is in the graph yet, so rows can still be moved.
struct LinearWeights {
  io::LazyTensor weight;
  std::optional<io::LazyTensor> bias;
  /// f32[outputs], if the file scales the products before the bias is added, as it does for NVFP4.
  std::optional<io::LazyTensor> scales = {};
  MatrixTerms terms = {};

  std::int64_t outputs() const { return weight.shape()[0]; }
  LinearWeights rows(const Extents& order) const;
  /// The same under another stem, so that the rows are not taken for the file's tensor.
  LinearWeights part(const std::string& stem, const Extents& order) const;
};

/// The three projections of the experts that a routing chose.
struct ExpertLayers {
  layers::UnaryLayer gate;
  layers::UnaryLayer up;
  layers::UnaryLayer down;
};

/// A model's tensors under one prefix, such as "blk.3.", and the shared layers with those tensors as their weights.
/// Names are GGUF's, without the prefix and without ".weight". A tensor that is missing or has the wrong shape is a
/// FormatError, under the checkpoint's own name for it.
class Weights {
 public:
  /// The arguments must outlive this and its copies.
  Weights(graph::Graph& graph, const TensorNames& names, Hyperparameters& model);
  /// The tensors of one block.
  Weights(Weights parent, std::int64_t index);

  Hyperparameters& settings() const { return model_; }
  /// The number of the block, and the length of its MLP's hidden layer.
  std::int64_t index() const { return index_; }
  std::int64_t hidden() const { return model_.hidden[index_]; }
  bool has(const std::string& name, const std::string& kind = ".weight") const {
    return model_.file.find(prefix_ + name + kind) != nullptr;
  }
  /// The tensor as the file has it, of any shape.
  const io::LazyTensor& peek(const std::string& name) const {
    return names_.at(model_.file, prefix_ + name + ".weight");
  }

  /// A parameter that keeps the file's type, for `ops::StoredWeights` or a layer of experts.
  graph::Value stored(const std::string& name, const Extents& shape) const;
  /// A parameter in f32, for any other use. Its name ends in `kind`.
  graph::Value floats(const std::string& name, const Extents& shape, const std::string& kind = ".weight") const;
  /// Accepts a tensor of `name`, if there is one, although the graph does not read it.
  void pass_over(const std::string& name) const;

  LinearWeights linear(const std::string& name, std::int64_t outputs, std::int64_t inputs) const;
  graph::Value apply(const LinearWeights& layer, graph::Value x) const;
  /// The result of each of `parts` for `x`. Consecutive matrices of one type are stacked, and so take one matmul.
  std::vector<graph::Value> apply_each(const std::vector<LinearWeights>& parts, graph::Value x) const;
  graph::Value activate(graph::Value x) const;
  graph::Value rms_norm(graph::Value x, const std::string& name) const;
  graph::Value layer_norm(graph::Value x, const std::string& name) const;
  /// ffn_up, the model's activation, and ffn_down.
  graph::Value mlp(graph::Value x) const;
  /// The same with ffn_gate, or with the given projections in the place of ffn_gate and ffn_up.
  graph::Value gated_mlp(graph::Value x) const;
  graph::Value gated_mlp(graph::Value x, const LinearWeights& gate, const LinearWeights& up) const;
  /// The gated MLP that every token takes beside its experts: ffn_gate_shexp and so on.
  graph::Value shared_expert(graph::Value x, std::int64_t length) const;

  /// f32[rows, experts], from ffn_gate_inp. Nothing is rounded, since that could change which experts are chosen.
  graph::Value router_logits(graph::Value x) const;
  /// ffn_gate_exps, ffn_up_exps and ffn_down_exps. A file may have the first two as ffn_gate_up_exps.
  ExpertLayers expert_layers(const layers::ExpertRouting& routing) const;
  /// A mixture of experts that are gated MLPs.
  graph::Value experts(graph::Value x, const layers::ExpertRouting& routing) const;
  /// The same for the best of `router_logits`. See `layers::route_top_k`.
  graph::Value experts(graph::Value x, bool renormalize = true) const;

  /// A tensor that nothing has read belongs to a variant of the family, whose answers would be wrong without it.
  void refuse_unused() const;

 protected:
  /// Labels the nodes that follow with the tensor's name, too.
  graph::Value parameter(const io::LazyTensor& tensor) const;
  /// In f32. If one block has such a bias, every block needs it.
  std::optional<io::LazyTensor> bias(const std::string& name, const Extents& shape) const;
  /// In f32: the factor of a matrix's products, or of each expert's, if the file has one.
  std::optional<io::LazyTensor> scale(const std::string& name, std::int64_t count) const;
  /// The order of columns and the adapter of a matrix of this shape, if it has any.
  MatrixTerms terms(const std::string& name, const Extents& shape) const;
  MatrixTerms::Loader loader() const {
    return [this](const io::LazyTensor& tensor) { return parameter(tensor); };
  }

  graph::Graph& graph_;
  Hyperparameters& model_;
  std::string prefix_;
  std::int64_t index_ = 0;

 private:
  struct TensorRecord {
    std::set<std::string> used;
    std::set<std::string> biased;  ///< The layers that have a bias in some block.
  };

  const io::LazyTensor& find(const std::string& name, const Extents& shape) const;
  /// `layer` holds stacks: [experts, outputs, inputs], [experts, outputs] and [experts].
  layers::UnaryLayer expert_projection(const layers::ExpertRouting& routing, const LinearWeights& layer) const;
  graph::Value gated_mlp(graph::Value x, const LinearWeights& gate, const LinearWeights& up,
                         const LinearWeights& down) const;

  const TensorNames& names_;
  std::shared_ptr<TensorRecord> record_ = std::make_shared<TensorRecord>();
};

}  // namespace planish::importer::models
