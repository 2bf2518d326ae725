#include "api/weights.h"

#include <nlohmann/json.hpp>

#include "compiler/driver/packer.h"
#include "io/tensors/parameter_file.h"
#include "run/description.h"
#include "run/module/types.h"

namespace planish::detail {
namespace {

using compiler::Packer;
using Json = nlohmann::ordered_json;

/// The weights inside a library's file. Empty if it has none, or if this is a graph file.
Buffer weights_inside(const Buffer& library, const Json& description, const std::string& name) {
  if (!description.value("holds_weights", false) || !io::as_text(library.bytes()).starts_with("\177ELF")) return {};
  return {run::find_weights(library, name).bytes, std::make_shared<Buffer>(library)};
}

/// Empty if the module has no weights yet, or if the program links the library that holds them.
Buffer packed_weights(const Module& module, const HeldWeights& held, const Json& description) {
  if (held.packed.size() > 0) return held.packed;
  const ModuleParts parts = module.parts();
  return weights_inside({parts.library, parts.owner}, description, module.name());
}

/// Returns whether the graph that a Model was compiled from can be given `weights`, and then has all the module's.
bool can_follow(const HeldWeights& held, const Json& description, const Packer& packer, const io::TensorFile& weights) {
  const auto is_packed = [](const io::LazyTensor& tensor) {
    return Packer::is_packed_name(tensor.name()) || tensor.name() == io::kWholeParameterFile;
  };
  if (!held.source || (std::ranges::any_of(weights.tensors(), is_packed) && !packer.is_complete(weights))) return false;
  if (held.is_source_current) return true;
  return packer.is_complete(weights) &&
         (packer.has_all_constant_nodes() || Packer(description).has_constants_of(*held.source->graph, held.packed));
}

HeldWeights replace_weights(const Module& module, const HeldWeights& held, const WeightMap& given) {
  const Json description = Json::parse(module.graph_json());
  // A library of 0.1.0 has no recipe, so it can take only a whole parameter file.
  if (!description.contains("recipe") && given.size() == 1 && given.contains(io::kWholeParameterFile))
    return {to_tensor(given.begin()->second.copy()).buffer()};
  Packer packer(description);
  const io::TensorFile weights = packer.admit(tensor_file_of(given));
  HeldWeights next{.source = held.source};
  const bool follows = can_follow(held, description, packer, weights);
  if (follows) {
    io::TensorFile own = weights.without_tensors();
    for (const io::LazyTensor& tensor : weights.tensors()) {
      if (!Packer::is_packed_name(tensor.name())) own.add(tensor);
    }
    next.source = std::make_shared<Compilation>(
        *held.source, graph::with_weights(*held.source->graph, packer.is_language_model(), own));
    next.is_source_current = own.tensors().size() == weights.tensors().size();
    compiler::require_same_calibration(*next.source->graph, description, next.source->options.ranges);
    packer.feed_graph(*next.source->graph);
    packer.feed_ranges(next.source->options.ranges);
  }
  // If the graph had fallen behind, nothing is kept: it has every weight and constant again.
  if (const Buffer old = packed_weights(module, held, description);
      old.size() > 0 && (!follows || held.is_source_current))
    packer.keep(old);
  packer.feed(weights);
  next.packed = packer.in_memory();
  return next;
}

WeightMap read_weights(const Module& module, const HeldWeights& held) {
  WeightMap weights;
  // A tensor may share the memory of a file or of an array, which the caller must not write to.
  const auto add = [&](const std::string& name, const HostTensor& tensor) {
    weights.emplace(name, to_ndarray(graph::as_array(tensor)).copy());
  };
  if (held.is_source_current) {
    for (const auto& [weight, load] :
         graph::named_weights(*held.source->graph, !held.source->options.attachment.empty()))
      add(weight.name, load());
    return weights;
  }
  const Json description = Json::parse(module.graph_json());
  const Buffer packed = packed_weights(module, held, description);
  if (packed.size() == 0) {
    throw UserError("the weights of '{}' are linked into the program, so they cannot be read; open it with load_module",
                    module.name());
  }
  const io::TensorFile file = io::read_packed_weights({module.name(), packed}, Packer(description).directory());
  for (const io::LazyTensor& tensor : file.tensors()) add(tensor.name(), tensor.load());
  return weights;
}

[[gnu::constructor]] void lend_weight_packer() {
  static constexpr WeightPacker kPacker{replace_weights, read_weights};
  set_weight_packer(&kPacker);
}

}  // namespace

io::TensorFile tensor_file_of(const WeightMap& weights) {
  io::TensorFile file;
  file.name = "the weights";
  for (const auto& [name, array] : weights) file.add({name, to_tensor(array.copy())});
  return file;
}

const Compilation& current_compilation(const HeldWeights& held, std::string_view action) {
  if (held.is_source_current) return *held.source;
  throw UserError(
      "{} needs the model's own weights, but it was last given packed ones; give load_params every weight under its "
      "own name",
      action);
}

Module with_held_weights(const Module& module, const HeldWeights& held) {
  if (module.held_weights().packed.data() == held.packed.data()) return module;
  const ModuleParts parts = module.parts();
  LoadOptions options{.threads = parts.threads, .device = parts.device};
  if (held.packed.size() > 0) options.params = held.packed.bytes();
  return load_module(parts.library, options);
}

void pack_tensors(const io::TensorFile& weights, const std::filesystem::path& library,
                  const std::filesystem::path& params) {
  OutputFile file(params);
  const Buffer contents = map_file(library);
  const Json description = run::read_description(contents, library);
  Packer packer(description);
  if (const Buffer own = weights_inside(contents, description, library); own.size() > 0) packer.keep(own);
  packer.feed(packer.admit(weights));
  packer.write([&](io::Bytes piece) { file.write(piece); }, packer.trailer());
  file.commit();
}

}  // namespace planish::detail
