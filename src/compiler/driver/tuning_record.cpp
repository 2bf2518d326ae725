#include "compiler/driver/tuning_record.h"

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/random.h"
#include "base/text.h"
#include "compiler/driver/cache.h"
#include "ir/graph/ops.h"

namespace planish::compiler {
namespace {

constexpr int kTuningVersion = 1;

/// As in AMD_EPYC_26_2. A virtual machine's name alone may stand for several generations.
std::string name_of_this_cpu() {
  static const std::array kFields{"model name", "cpu family", "model", "CPU implementer", "CPU part"};
  std::vector<std::string> parts(kFields.size());
  std::ifstream lines("/proc/cpuinfo");
  for (std::string line; std::getline(lines, line) && !line.empty();) {
    const auto field = std::ranges::find(kFields, line.substr(0, line.find('\t')));
    if (field != kFields.end()) parts[field - kFields.begin()] = line.substr(std::min(line.find(':') + 2, line.size()));
  }
  std::erase(parts, "");
  return c_identifier(parts.empty() ? "unknown" : join(parts, " "));
}

/// What no release and no retraining changes: the model's signature, and the sizes of its weights.
std::string identity_of(const graph::Graph& source, const Options& options) {
  std::multiset<std::string> facts;
  for (const auto& [name, value] : source.inputs()) facts.insert(name + value.type().str());
  for (const graph::NamedValue& output : source.outputs()) facts.insert(output.name);
  for (const graph::Node* node : live_nodes(source)) {
    if (node->op == &ops::kParameter) facts.insert(node->types[0].str());
  }
  const kernels::KernelOptions& code = options.code;
  return fmt::format("{} {} {} {} {} {}", join(facts), name_of_precision(code.precision), code.exact, code.small,
                     code.level, join(options.libraries));
}

}  // namespace

bool is_tunable(const Target& target) { return target.is_native() || target.has_gpu(); }

std::string tuning_path(const graph::Graph& source, const Options& options) {
  if (cache_root().empty()) throw UserError("there is no folder for tuning records; set PLANISH_CACHE_DIR or HOME");
  const Target& target = options.code.target;
  return fmt::format("{}/tuning/{}/{:016x}.json", cache_root(),
                     target.has_gpu() ? c_identifier(target.name) : name_of_this_cpu(),
                     stable_hash(identity_of(source, options)));
}

TuningRecord read_tuning_record(const std::string& path) {
  std::error_code absent;
  if (!std::filesystem::is_regular_file(path, absent)) return {};
  try {
    const auto file = nlohmann::json::parse(std::ifstream(path));
    if (file.at("format_version").get<int>() > kTuningVersion)
      throw UserError("{} was written by a newer Planish; upgrade this one, or remove the file", path);
    TuningRecord record{.confirmed = file.at("confirmed")};
    for (const auto& [name, layer] : file.at("layers").items())
      record.layers[name] = {layer.at("best"), layer.at("time"), layer.at("tried")};
    return record;
  } catch (const nlohmann::json::exception&) {
    return {};
  }
}

void write_tuning_record(const std::string& path, const TuningRecord& record) {
  nlohmann::ordered_json file{{"format_version", kTuningVersion},
                              {"compiler_version", PLANISH_VERSION},
                              {"confirmed", record.confirmed},
                              {"layers", nlohmann::ordered_json::object()}};
  for (const auto& [name, layer] : record.layers)
    file["layers"][name] = {{"best", layer.best}, {"time", layer.time}, {"tried", layer.tried}};
  std::error_code shown_by_opening;
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), shown_by_opening);
  AtomicFile out(path);
  out.write(file.dump(1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
  out.commit();
}

kernels::Tuning find_tuning(const graph::Graph& source, const Options& options) {
  std::error_code absent;
  if (!is_tunable(options.code.target) || cache_root().empty() ||
      !std::filesystem::exists(cache_root() + "/tuning", absent))
    return {};
  try {
    return read_tuning_record(tuning_path(source, options)).confirmed;
  } catch (const Error&) {
    return {};  // A newer Planish shares the folder.
  }
}

}  // namespace planish::compiler
