#include "compiler/driver/parameters.h"

#include <cstring>
#include <nlohmann/json.hpp>

#include "base/random.h"
#include "compiler/driver/recipe.h"
#include "ir/graph/interpreter.h"
#include "target/target.h"

namespace planish::compiler {

using Json = nlohmann::ordered_json;

Parameters::Parameters(const EntryGraphs* source, const EntryBodies& bodies) {
  std::vector<EntryGraph> optimized;
  for (const EntryBody& body : bodies) {
    optimized.push_back({body.name, body.graph});
    for (const kernels::Program& program : body.programs) {
      std::ranges::copy_if(program.weights, std::back_inserter(weights_),
                           [&](graph::Value weight) { return spans_.try_emplace(key_of(weight)).second; });
    }
  }
  Json recipe = source ? write_recipe(*source, weights_) : Json::object();
  recipe["code"] = fingerprint_of_code(EntryGraphs(optimized));
  set_recipe(recipe);
  lay_out();
}

Parameters::Parameters(const EntryGraphs& source, const Json& description, const std::vector<HostTensor>& ranges)
    : recipe_nodes_(std::make_unique<graph::Graph>()) {
  set_recipe(recipe_of(description));
  // The interpreter trusts its nodes, so nothing is read from a recipe that has changed.
  if (description.value("layout", Json()) != layout_text())
    throw UserError("the library's recipe is damaged; copy or compile the library again");
  weights_ = read_recipe(recipe_of(description), source, ranges, *recipe_nodes_);
  lay_out();
}

void Parameters::set_recipe(const Json& recipe) {
  // The hash is of the text as it is stored, with sorted keys, so that it survives a tool that rewrites the JSON.
  recipe_ = recipe.dump(-1, ' ', false, Json::error_handler_t::replace);
  header_.layout = stable_hash(nlohmann::json::parse(recipe_).dump());
}

void Parameters::lay_out() {
  std::int64_t end = sizeof header_;
  for (const graph::Value weight : weights_) {
    const auto bytes = static_cast<std::int64_t>(byte_size(weight.dtype(), evaluate(weight.shape(), {})));
    offsets_.push_back(round_up(end, kCacheLineBytes));
    spans_[key_of(weight)] = {offsets_.back(), bytes};
    end = offsets_.back() + bytes;
  }
  std::memcpy(header_.magic, PLANISH_PARAMETERS_MAGIC, sizeof header_.magic);
  header_.version = kPlanishParametersVersion;
  header_.size = end;
}

void Parameters::write(AtomicFile& file) const {
  file.write(std::as_bytes(std::span(&header_, 1)));
  std::int64_t end = sizeof header_;
  for (std::size_t i = 0; i < weights_.size(); ++i) {
    const HostTensor packed = precompute(weights_[i]);
    file.write(std::string(offsets_[i] - end, '\0'));
    file.write(packed.buffer().bytes());
    end = offsets_[i] + static_cast<std::int64_t>(packed.buffer().size());
  }
}

Buffer Parameters::in_memory() const {
  Buffer contents = Buffer::allocate(size());
  std::byte* end = std::ranges::copy(std::as_bytes(std::span(&header_, 1)), contents.mutable_data()).out;
  for (std::size_t i = 0; i < weights_.size(); ++i) {
    std::byte* start = contents.mutable_data() + offsets_[i];
    std::fill(end, start, std::byte{});
    const HostTensor packed = precompute(weights_[i]);
    end = std::ranges::copy(packed.buffer().bytes(), start).out;
  }
  return contents;
}

}  // namespace planish::compiler
