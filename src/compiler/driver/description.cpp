#include "compiler/driver/description.h"

#include <nlohmann/json.hpp>

#include "compiler/driver/recipe.h"
#include "compiler/driver/step_description.h"
#include "io/tensors/parameter_file.h"
#include "run/description.h"

namespace planish::compiler {

using Json = nlohmann::ordered_json;

namespace {

/// Adds what a body computes to the description of the library, or of its entry.
void describe_body(const EntryBody& body, const Json& steps, Json& description) {
  description.update({{"typical_sizes", body.graph->typical_sizes()},
                      {"run_memory_bytes", body.memories[0].typical_bytes},
                      {"steps", steps},
                      {"output_temporaries", body.programs[0].outputs}});
}

Json describe_entries(const EntryBodies& bodies, const std::vector<Json>& steps) {
  Json list = Json::array();
  for (const auto& [name, number, inputs] : entry_signatures(bodies)) {
    const EntryBody& body = bodies[number];
    Json entry{{"name", name},
               {"inputs", describe_tensors(inputs)},
               {"outputs", describe_tensors(body.graph->outputs())},
               {"body", body.name}};
    if (number > 0 && name == body.name) describe_body(body, steps[number], entry);
    list.push_back(std::move(entry));
  }
  return list;
}

void describe_states(const EntryBodies& bodies, Json& description) {
  std::map<graph::StatePool, std::int64_t> bytes;
  for (const auto& [name, pool, dtype, shape, window] : shared_states(bodies)) {
    description["states"].push_back(
        {{"name", name}, {"pool", name_of(listed_pool(pool))}, {"type", describe(dtype, shape)}});
    if (window > 0) description["states"].back()["window"] = window;
    for (const graph::StatePool each : std::set{pool, listed_pool(pool)})
      bytes[each] += static_cast<std::int64_t>(byte_size(dtype, shape));
  }
  if (bytes.contains(graph::StatePool::pages))
    description["state_bytes_per_position"] = bytes[graph::StatePool::pages] / graph::kPagePositions;
  if (bytes.contains(graph::StatePool::window_pages))
    description["state_bytes_per_window_position"] = bytes[graph::StatePool::window_pages] / graph::kPagePositions;
  if (bytes.contains(graph::StatePool::slots)) description["state_bytes_per_slot"] = bytes[graph::StatePool::slots];
}

Json describe_plan(const passes::Int8Plan& plan) {
  Json wide = Json::array();
  for (const auto& [number, precision] : plan.wide_operands)
    wide.push_back({{"operand", number}, {"precision", name_of_precision(precision)}});
  return {{"min_cosine", plan.min_cosine},
          {"calibrated", plan.is_calibrated},
          {"wide_operands", wide},
          {"dynamic_operands", plan.dynamic_operands},
          {"narrow_tables", plan.narrow_tables},
          {"words", plan.allows_words}};
}

passes::Int8Plan read_plan(const Json& json) {
  passes::Int8Plan plan{.is_calibrated = json.at("calibrated"),
                        .dynamic_operands = json.at("dynamic_operands").get<std::set<std::size_t>>(),
                        .narrow_tables = json.at("narrow_tables").get<std::set<std::size_t>>(),
                        .allows_words = json.value("words", false),
                        .min_cosine = json.at("min_cosine")};
  for (const Json& wide : json.at("wide_operands"))
    plan.wide_operands[wide.at("operand").get<std::size_t>()] =
        parse_precision(wide.at("precision").get<std::string>());
  return plan;
}

}  // namespace

Json describe_tensors(const std::vector<graph::NamedValue>& tensors) {
  Json list = Json::array();
  for (const auto& [name, value] : tensors) {
    Json shape = Json::array();
    for (const Dim& extent : value.shape())
      shape.push_back(extent.is_constant() ? Json(extent.constant()) : Json(extent.str()));
    list.push_back({{"name", name}, {"type", value.type().str()}, {"dtype", name_of(value.dtype())}, {"shape", shape}});
  }
  return list;
}

Json describe_options(const Options& options) {
  const Target& target = options.code.target;
  // An ordered object takes quadratic time to parse, and a model may have a great many nodes.
  const Json annotations = nlohmann::json::parse(options.annotations);
  Json description{{"name", options.name},
                   {"target", target.name},
                   {"architecture", name_of(target.platform.architecture)},
                   {"system", target.platform.system},
                   {"device", name_of(target.gpu.kind)},
                   {"cpu_features", target.common_features()},
                   {"cache_bytes", {target.l1_bytes, target.l2_bytes}},
                   {"exact", options.code.exact},
                   {"optimize", options.code.small ? "size" : "speed"},
                   {"opt_level", options.code.level},
                   {"precision", name_of_precision(options.code.precision)},
                   {"tuning", options.code.tuning},
                   {"libs", options.libraries},
                   {"system_lib", options.system_library},
                   {"holds_weights", !options.separate_parameters},
                   {"annotations", annotations}};
  if (options.code.precision == ElementType::i8) description["int8"] = describe_plan(options.int8);
  return description;
}

Options options_of(const Json& description) {
  recipe_of(description);  // Older descriptions lack some of the options.
  try {
    const ElementType precision = parse_precision(description.at("precision").get<std::string>());
    Target target = find_target(description.at("target").get<std::string>(), precision == ElementType::bf16);
    std::tie(target.l1_bytes, target.l2_bytes) =
        description.at("cache_bytes").get<std::pair<std::int32_t, std::int32_t>>();
    if (std::min(target.l1_bytes, target.l2_bytes) < 1024)
      throw UserError("the graph file is damaged: cache_bytes is too small");
    return {.code = {target, description.at("exact"), description.at("optimize") == "size", description.at("opt_level"),
                     precision},
            .libraries = description.at("libs"),
            .int8 = description.contains("int8") ? read_plan(description["int8"]) : passes::Int8Plan()};
  } catch (const Json::exception& error) {
    throw UserError("the graph file is damaged: {}", error.what());
  }
}

std::string describe_library(const EntryGraphs* source, const EntryBodies& bodies, const Parameters& parameters,
                             const Options& options) {
  Json imports = Json::array();
  for (const EntryBody& body : bodies) {
    for (const graph::Import& import : body.programs[0].imports)
      imports.push_back({{"library", import.library}, {"symbol", import.symbol}});
  }
  Json description{{"format_version", run::kDescriptionVersion}, {"compiler_version", PLANISH_VERSION}};
  description.update(describe_options(options));
  description.update({
      {"inputs", describe_tensors(bodies[0].graph->inputs())},
      {"outputs", describe_tensors(bodies[0].graph->outputs())},
      {"layout", parameters.layout_text()},
      {"weight_bytes", parameters.size()},
      {"imports", imports},
  });
  // The steps repeat all that a reader needs of the operators' types.
  const nlohmann::json operator_types =
      nlohmann::json::parse(options.annotations).value("operator_types", nlohmann::json::object());
  description["annotations"].erase("operator_types");
  std::vector<Json> steps;
  for (const EntryBody& body : bodies)
    steps.push_back(describe_steps(body, source ? source->list()[steps.size()].graph : nullptr, operator_types));
  describe_body(bodies[0], steps[0], description);
  if (const Json entries = describe_entries(bodies, steps); entries.size() > 1) description["entries"] = entries;
  describe_states(bodies, description);
  if (!options.attachment.empty()) description["attachment_bytes"] = options.attachment.size();
  description["recipe"] = Json::parse(parameters.recipe());
  if (source) {
    const Json constants = write_recipe_constants(*source, description["recipe"]);
    description["recipe_constants"] = constants;
    description["directory_version"] = io::kDirectoryVersion;
  }
  return description.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace planish::compiler
