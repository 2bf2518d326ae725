// A graph's weights as users see them: by name, and as arrays.
#pragma once

#include "io/tensors/tensor_file.h"
#include "ir/graph/graph.h"

namespace planish::graph {

/// A tensor that a user can give by name.
struct NamedWeight {
  std::string name;
  ElementType dtype;
  Extents shape;

  /// Returns `given` in this weight's type. Throws UserError unless it has that type and shape, or is `as_array` of it.
  HostTensor accept(const HostTensor& given) const;
};

/// Quantised blocks become rows of bytes, since no array has such a type. Other tensors stay as they are.
NamedWeight as_array(NamedWeight weight);
HostTensor as_array(const HostTensor& tensor);

/// Changes the names that would mislead. "#1", "#2"... is added to those that several weights share, and to those of a
/// language model's queries and keys, whose rows the importer may have reordered. Projections that it stacked are named
/// for all their parts, as in "blk.0.attn_q+attn_k+attn_v.weight". `weights` are in the order of the graph.
void make_names_distinct(const std::vector<NamedWeight*>& weights, bool is_language_model);

/// Returns whether `derived`, a name that `make_names_distinct` gave, has rows of the file's tensor `name`.
bool is_made_from(const std::string& derived, const std::string& name);

/// Throws UserError for a name that is not among `known`, and says which ones are near it.
[[noreturn]] void refuse_unknown_weight(const std::string& name, const std::vector<std::string>& known);

/// Each weight of the graph and its regions, once, with a name of its own.
std::vector<std::pair<NamedWeight, Loader>> named_weights(const Graph& graph, bool is_language_model);

/// A copy of the graph in which `weights` replace those of their names. Throws UserError if one does not fit.
GraphPtr with_weights(const Graph& graph, bool is_language_model, const io::TensorFile& weights);

/// Makes one weight of all that have the same name, for each name that `is_one_tensor`.
GraphPtr with_shared_weights(GraphPtr graph, const std::function<bool(const std::string&)>& is_one_tensor);

/// A hash of the type, the shape and the elements. Libraries store it, so it never changes.
std::string hash_of(const HostTensor& tensor);

}  // namespace planish::graph
