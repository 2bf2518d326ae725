#include "compiler/driver/parameters.h"

#include <cstring>
#include <nlohmann/json.hpp>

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
  recipe_ = recipe.dump(-1, ' ', false, Json::error_handler_t::replace);
  header_.layout = layout_of(recipe);
  lay_out();
}

Parameters::Parameters(std::vector<graph::Value> weights, std::uint64_t layout) : weights_(std::move(weights)) {
  header_.layout = layout;
  lay_out();
}

void Parameters::lay_out() {
  std::int64_t end = sizeof header_;
  for (const graph::Value weight : weights_) {
    const auto bytes = static_cast<std::int64_t>(byte_size(weight.dtype(), evaluate(weight.shape(), {})));
    const std::int64_t offset = round_up(end, kCacheLineBytes);
    spans_[key_of(weight)] = places_.emplace_back(planish_span{offset, bytes});
    end = offset + bytes;
  }
  std::memcpy(header_.magic, PLANISH_PARAMETERS_MAGIC, sizeof header_.magic);
  header_.version = kPlanishParametersVersion;
  header_.size = end;
}

void Parameters::check(const Buffer& file) const {
  // The magic, the version and the layout. The size that follows them includes any directory.
  constexpr std::size_t kCompared = offsetof(planish_parameters_header, size);
  if (file.size() < kCompared || std::memcmp(file.data(), &header_, kCompared) != 0)
    throw UserError("the parameters were packed for another model, target or set of options");
  if (file.size() < size()) throw UserError("the parameters are truncated: {} of {} bytes", file.size(), size());
}

void Parameters::adopt(Buffer file) {
  check(file);
  adopted_ = std::move(file);
}

void Parameters::pack_ahead(std::int64_t bytes) {
  if (adopted_.size() > 0) return;
  for (std::size_t i = 0; i < weights_.size() && places_[i].offset + places_[i].bytes <= bytes; ++i)
    packed_ahead_.emplace_back(precompute(weights_[i]).buffer());
}

void Parameters::write(const io::Sink& sink, std::string_view trailer, const Supplier& supplier) const {
  planish_parameters_header header = header_;
  header.size += trailer.size();
  sink(std::as_bytes(std::span(&header, 1)));
  std::int64_t end = sizeof header;
  for (std::size_t i = 0; i < weights_.size(); ++i) {
    const planish_span place = places_[i];
    std::optional<Buffer> packed = supplier ? supplier(i, place) : std::nullopt;
    if (!packed && i < packed_ahead_.size()) packed.swap(packed_ahead_[i]);
    if (!packed)
      packed = adopted_.size() > 0 ? adopted_.slice(place.offset, place.bytes) : precompute(weights_[i]).buffer();
    PLANISH_CHECK(std::ssize(packed->bytes()) == place.bytes);
    sink(io::as_bytes(std::string(place.offset - end, '\0')));
    sink(packed->bytes());
    end = place.offset + place.bytes;
  }
  sink(io::as_bytes(trailer));
}

void Parameters::write(AtomicFile& file, std::string_view trailer) const {
  write([&](io::Bytes piece) { file.write(piece); }, trailer);
}

}  // namespace planish::compiler
