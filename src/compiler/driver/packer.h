#pragma once

#include "compiler/driver/parameters.h"
#include "ir/graph/named_weights.h"

namespace planish::compiler {

/// A library's recipe, ready to be fed with tensors and to write a parameter file. It runs no pass and no importer.
class Packer {
 public:
  /// Throws UserError if the description has no recipe, or a damaged one.
  explicit Packer(const nlohmann::ordered_json& description);
  Packer(const Packer&) = delete;
  Packer& operator=(const Packer&) = delete;

  /// Starts from these packed weights, so that only what depends on a changed tensor is packed again.
  void keep(Buffer parameters);
  /// Takes every tensor from a graph that is the library's but for its tensors' values. None counts as changed.
  void feed_graph(const EntryGraphs& source);
  /// Takes what `calibrate` measured, for a library in int8.
  void feed_ranges(const std::vector<HostTensor>& ranges);
  /// Takes changed tensors by name: the model's own, or packed ones under the names that `directory` gives them.
  /// Throws UserError for a name, type or shape that does not fit.
  void feed(const io::TensorFile& tensors);
  /// The same for one of the model's own, which is read only when it is needed.
  void feed(const graph::NamedWeight& weight, graph::Loader load);

  /// Returns the weights among `tensors`, with narrow types as the graph holds them. It leaves out what is harmless:
  /// unused tensors, and constants with the values that the code was compiled for. Throws UserError for a constant with
  /// other values, and for a value that a narrow type does not hold.
  io::TensorFile admit(const io::TensorFile& tensors);
  /// Returns whether `parameters` are known to have been packed with the constants of `source`, the library's graph.
  /// `pack` may have taken others from another model.
  bool has_constants_of(const EntryGraphs& source, const Buffer& parameters);
  /// Returns whether the model has `Constant` nodes that may be weights, and `admit` was given them all.
  bool has_all_constant_nodes() const { return restates_constants_; }
  /// Returns whether `tensors` has each of the model's own weights.
  bool is_complete(const io::TensorFile& tensors) const;
  bool is_language_model() const { return is_language_model_; }
  /// Returns whether `name` is that of a packed tensor, of this library or of another.
  static bool is_packed_name(const std::string& name);

  /// Says, as JSON, where each tensor is in a parameter file, and how to unpack those that can be.
  std::string directory() const;
  /// What ends the library's parameter files. It is empty for a library that was compiled before they had directories.
  std::string trailer() const;
  /// Throws UserError, before it writes anything, if a tensor that it needs was not fed.
  void write(const io::Sink& sink, std::string_view trailer) const;
  /// What `write` gives without a trailer.
  Buffer in_memory() const;

 private:
  /// A tensor that the recipe starts from.
  struct Leaf {
    graph::NamedWeight weight;  ///< A constant and a calibrated range have no name.
    graph::Value value = {};
    std::optional<graph::Loader> load = {};
    std::optional<HostTensor> compiled_with = {};  ///< Of a constant that is small enough for the description.
    bool is_range = false;
    bool is_changed = false;
  };

  /// A tensor of the parameter file.
  struct Packed {
    graph::NamedWeight weight;
    graph::Value value;
    std::vector<const Leaf*> leaves = {};
    std::optional<HostTensor> given = {};
  };

  graph::Value add_leaf(const nlohmann::ordered_json& json);
  void name_tensors(const std::vector<graph::Value>& weights);
  bool is_fixed(const io::LazyTensor& tensor) const;
  bool is_kept(const Packed& packed) const;
  bool has_value(const Leaf& leaf) const;
  void require_leaves(const Packed& packed) const;
  [[noreturn]] void refuse_name(const std::string& name) const;

  graph::Graph nodes_;
  std::map<std::size_t, Leaf> tensors_;  ///< By their numbers in the recipe.
  std::map<std::size_t, Leaf> ranges_;
  std::map<std::string, Leaf*> by_name_;
  std::vector<Packed> packed_;
  std::optional<Parameters> layout_;
  std::map<std::string, std::string> fixed_tensors_;
  std::map<std::string, std::string> narrow_types_;
  std::vector<std::string> constant_nodes_;
  /// The names in `constant_nodes_` that the given tensors lacked. The model that those came from may differ there.
  std::vector<std::string> unconfirmed_;
  bool is_language_model_;
  std::uint64_t directory_version_;  ///< 0 if the library's files have no directory.
  bool restates_constants_ = false;
  Buffer kept_;
};

}  // namespace planish::compiler
