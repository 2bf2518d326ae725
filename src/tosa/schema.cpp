#include "tosa/schema.h"

#include <nlohmann/json.hpp>
#include <valijson/adapters/nlohmann_json_adapter.hpp>
#include <valijson/constraints/concrete_constraints.hpp>
#include <valijson/schema.hpp>

// Optimising valijson's reader of schemas, and the std::regex that it brings, would take half of this file's compile
// time. The reader runs once in a process, and our schema has no patterns. What validation uses is included outside.
#pragma clang optimize off
#include <valijson/schema_parser.hpp>
#pragma clang optimize on

#include <valijson/validator.hpp>

#include "base/error.h"
#include "base/text.h"

extern "C" const char planish_tosa_schema_begin[], planish_tosa_schema_end[];  // NOLINT(modernize-avoid-c-arrays)

namespace planish::tosa {
namespace {

using Json = nlohmann::json;
using Adapter = valijson::adapters::NlohmannJsonAdapter;

/// Makes a JSON path such as $.meta[0] from the validator's context, "<root>", "[meta]", "[0]".
std::string path_of(const std::vector<std::string>& context) {
  std::string path = "$";
  for (const std::string& step : std::span(context).subspan(1))
    path += step.find_first_not_of("[0123456789]") == std::string::npos ? step : "." + step.substr(1, step.size() - 2);
  return path;
}

struct Definition : valijson::Schema {
  explicit Definition(const char* name) {
    Json rules = Config::parse({&planish_tosa_schema_begin[0], &planish_tosa_schema_end[0]}).json();
    rules["$ref"] = fmt::format("#/definitions/{}", name);
    valijson::SchemaParser().populateSchema(Adapter(rules), *this);
  }
};

void validate(const Json& document, const Definition& schema) {
  valijson::ValidationResults results;
  if (valijson::Validator().validate(schema, Adapter(document), &results)) return;
  std::vector<std::string> faults;
  for (const valijson::ValidationResults::Error& error : results) {
    // The validator adds a "Failed to validate" for each object around a fault, which says nothing new.
    if (!error.description.starts_with("Failed to validate"))
      faults.push_back(fmt::format("{}: {}", path_of(error.context), error.description));
  }
  throw UserError("{}", join(faults, "\n"));
}

}  // namespace

void validate_description(const Config& description) {
  static const Definition kDescription("description");
  validate(description.json(), kDescription);
}

void validate_data_gen(const Config& data_gen) {
  static const Definition kDataGen("data_gen");
  validate(data_gen.json(), kDataGen);
}

}  // namespace planish::tosa
