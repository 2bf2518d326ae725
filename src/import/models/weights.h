#pragma once

#include <memory>
#include <set>

#include "import/models/hyperparameters.h"
#include "import/models/names.h"

namespace planish::importer::models {

/// A matrix, [outputs, inputs], and its bias if it has one. Neither is in the graph yet, so rows can still be moved.
struct LinearWeights {
  io::LazyTensor weight;
  std::optional<io::LazyTensor> bias;

  std::int64_t outputs() const { return weight.shape()[0]; }
  LinearWeights rows(const Extents& order) const;
};

/// A model's tensors under one prefix, such as "blk.3.", and the shared layers with those tensors as their weights.
/// Names are GGUF's, without the prefix and without ".weight". A tensor that is missing or has the wrong shape is a
/// FormatError, under the checkpoint's own name for it.
class Weights {
 public:
  /// The arguments must outlive this and its copies.
  Weights(graph::Graph& graph, const TensorNames& names, Hyperparameters& model);
  Weights(Weights parent, std::string prefix) : Weights(std::move(parent)) { prefix_ = std::move(prefix); }

  Hyperparameters& settings() const { return model_; }
  bool has(const std::string& name) const { return model_.file.find(prefix_ + name + ".weight") != nullptr; }
  /// The tensor as the file has it, of any shape.
  const io::LazyTensor& peek(const std::string& name) const {
    return names_.at(model_.file, prefix_ + name + ".weight");
  }

  /// A parameter that keeps the file's type, for `ops::StoredWeights` or a layer of experts.
  graph::Value stored(const std::string& name, const Extents& shape) const;
  /// A parameter in f32, for any other use.
  graph::Value floats(const std::string& name, const Extents& shape) const;

  LinearWeights linear(const std::string& name, std::int64_t outputs, std::int64_t inputs) const;
  graph::Value apply(const LinearWeights& layer, graph::Value x) const;
  graph::Value rms_norm(graph::Value x, const std::string& name) const;
  graph::Value layer_norm(graph::Value x, const std::string& name) const;
  /// ffn_up, the model's activation, and ffn_down.
  graph::Value mlp(graph::Value x) const;
  /// The same with ffn_gate, or with the given projections in the place of ffn_gate and ffn_up.
  graph::Value gated_mlp(graph::Value x) const;
  graph::Value gated_mlp(graph::Value x, const LinearWeights& gate, const LinearWeights& up) const;

  /// A tensor that nothing has read belongs to a variant of the family, whose answers would be wrong without it.
  void refuse_unused() const;

 protected:
  /// Labels the nodes that follow with the tensor's name, too.
  graph::Value parameter(const io::LazyTensor& tensor) const;
  /// In f32. If one block has such a bias, every block needs it.
  std::optional<io::LazyTensor> bias(const std::string& name, std::int64_t length) const;

  graph::Graph& graph_;
  Hyperparameters& model_;
  std::string prefix_;

 private:
  struct TensorRecord {
    std::set<std::string> used;
    std::set<std::string> biased;  ///< The layers that have a bias in some block.
  };

  const io::LazyTensor& find(const std::string& name, const Extents& shape) const;
  graph::Value activate(graph::Value x) const;

  const TensorNames& names_;
  std::shared_ptr<TensorRecord> record_ = std::make_shared<TensorRecord>();
};

}  // namespace planish::importer::models
