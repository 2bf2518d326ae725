#include <cmath>
#include <memory>

#include "base/text.h"
#include "cli/command.h"
#include "cli/inspect_tensors.h"
#include "io/progress_bar.h"
#include "io/tensors/compare.h"
#include "io/tensors/formats.h"
#include "io/tensors/json_text.h"

namespace planish::cli {
namespace {

using io::json_string;
using io::LazyTensor;
using io::TensorFile;

struct DiffArguments {
  std::string a;
  std::string b;
  io::Tolerance tolerance;
  io::ReadOptions read;
  bool strict = false;
  bool json = false;
};

struct Difference {
  std::string name;
  std::string_view kind;
  std::string detail;
  std::string json_members = {};

  bool only_if_strict() const { return kind == "type" || kind == "metadata"; }
};

std::string json_number(double value) { return std::isfinite(value) ? fmt::format("{}", value) : "\"inf\""; }

void compare_pair(const LazyTensor& a, const LazyTensor& b, io::Tolerance tolerance, std::vector<Difference>& found) {
  const std::string both = describe(a.dtype(), a.shape()) + " against " + describe(b.dtype(), b.shape());
  if (a.shape() != b.shape()) {
    found.push_back({a.name(), "shape", "shapes differ: " + both});
    return;
  }
  if (a.dtype() != b.dtype()) found.push_back({a.name(), "type", "types differ: " + both});
  const io::TensorComparison result = compare(a, b, tolerance);
  if (result.mismatches == 0) return;
  found.push_back(
      {a.name(), "values",
       fmt::format("{} of {} values differ, the first at [{}]; largest error {:.3g}, rms {:.3g}", result.mismatches,
                   element_count(a.shape()), join(result.first_mismatch), result.max_error, result.rms_error),
       fmt::format(R"(, "mismatches": {}, "first_mismatch": [{}], "max_error": {}, "rms_error": {})", result.mismatches,
                   join(result.first_mismatch), json_number(result.max_error), json_number(result.rms_error))});
}

void compare_tensors(const TensorFile& a, const TensorFile& b, io::Tolerance tolerance,
                     std::vector<Difference>& found) {
  // The array in an npy has no name of its own.
  if ((a.container == "npy" || b.container == "npy") && a.tensors().size() == 1 && b.tensors().size() == 1) {
    compare_pair(a.tensors()[0], b.tensors()[0], tolerance, found);
    return;
  }
  io::ProgressBar bar("comparing");
  io::ProgressMeter meter(bar.callback(), a.tensors().size(), a.byte_count());
  for (const LazyTensor& tensor : a.tensors()) {
    if (const LazyTensor* other = b.find(tensor.name())) {
      compare_pair(tensor, *other, tolerance, found);
    } else {
      found.push_back({tensor.name(), "only_in_a", "only in " + a.name});
    }
    meter.whole_tensor(tensor.name(), tensor.byte_count());
  }
  for (const LazyTensor& tensor : b.tensors()) {
    if (a.find(tensor.name()) == nullptr) found.push_back({tensor.name(), "only_in_b", "only in " + b.name});
  }
}

void compare_metadata(const TensorFile& a, const TensorFile& b, std::vector<Difference>& found) {
  std::map<std::string_view, std::pair<const io::MetadataValue*, const io::MetadataValue*>> pairs;
  for (const auto& [key, value] : a.metadata) pairs[key].first = &value;
  for (const auto& [key, value] : b.metadata) pairs[key].second = &value;
  for (const auto& [key, pair] : pairs) {
    const auto [in_a, in_b] = pair;
    if (in_a == nullptr || in_b == nullptr) {
      found.push_back({std::string(key), "metadata", "metadata only in " + (in_a == nullptr ? b.name : a.name)});
    } else if (in_a->type_name() != in_b->type_name() || in_a->to_json() != in_b->to_json()) {
      found.push_back({std::string(key), "metadata", "metadata differs"});
    }
  }
}

int run_diff(const DiffArguments& arguments) {
  const bool tolerances_valid = arguments.tolerance.absolute >= 0 && arguments.tolerance.relative >= 0;
  if (!tolerances_valid) throw UsageError("--atol and --rtol must be 0 or more");
  const TensorFile a = io::open_tensors(arguments.a, arguments.read);
  const TensorFile b = io::open_tensors(arguments.b, arguments.read);
  print_notes(a.notes);
  print_notes(b.notes);
  std::vector<Difference> found;
  compare_tensors(a, b, arguments.tolerance, found);
  compare_metadata(a, b, found);
  const std::size_t lenient = arguments.strict ? 0 : std::erase_if(found, std::mem_fn(&Difference::only_if_strict));

  if (arguments.json) {
    const auto as_json = [](const Difference& d) {
      return fmt::format(R"({{"name": {}, "kind": "{}", "detail": {}{}}})", json_string(d.name), d.kind,
                         json_string(d.detail), d.json_members);
    };
    fmt::print("{{\"equal\": {}, \"differences\": [{}]}}\n", found.empty(), join(found, ",\n  ", as_json));
  } else if (found.empty()) {
    fmt::print("The values of {} tensor{} match.{}\n", a.tensors().size(), a.tensors().size() == 1 ? "" : "s",
               lenient > 0 ? " Types or metadata differ; --strict lists them." : "");
  } else {
    for (const Difference& difference : found) fmt::print("{}\n", one_line(difference.name + ": " + difference.detail));
  }
  return found.empty() ? 0 : 1;
}

}  // namespace

Subcommand diff_command() {
  const auto arguments = std::make_shared<DiffArguments>();
  return {
      "diff",
      "Compare the names, shapes and values of two files' tensors",
      "planish diff got.npz expected.safetensors --atol 1e-5",
      {{"A", &arguments->a, "Any tensor file", "", true},
       {"B", &arguments->b, "The file to hold it against", "", true},
       {"--atol", &arguments->tolerance.absolute, "Allow this absolute error (default: 0)", "X"},
       {"--rtol", &arguments->tolerance.relative, "Also allow this error relative to B's value (default: 0)", "X"},
       {"--strict", &arguments->strict, "Also compare element types and metadata"},
       {"--arch", &arguments->read.architecture, "Architecture of a file older than GGUF (default: inferred)", "NAME"},
       {"--json", &arguments->json, "Print JSON"}},
      [arguments] { return run_diff(*arguments); }};
}

}  // namespace planish::cli
