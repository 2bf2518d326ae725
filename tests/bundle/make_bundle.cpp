// make_bundle FOLDER [--target TARGET]... [--candidates COUNT] [--knob NAME]... [CASE...]
// Compiles the cases into FOLDER. Each timed one gets up to COUNT candidates, which vary the named knobs, or all.
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/temporary_folder.h"
#include "bundle/cases.h"
#include "compiler/driver/pipeline.h"

namespace planish::test {
namespace {

namespace fs = std::filesystem;

struct Search {
  std::size_t most_candidates = 0;
  std::set<std::string> knobs;  ///< Empty for all.
};

/// The settings that differ from the step's in one knob. The knobs take turns, each from its most promising value on.
std::vector<kernels::KnobSettings> alternatives(const kernels::Step& step, const Search& search) {
  std::vector<kernels::KnobSettings> found;
  for (std::size_t rank = 1, before = SIZE_MAX; found.size() != before; ++rank) {
    before = found.size();
    for (const kernels::KnobChoice& knob : step.knobs) {
      if (!search.knobs.empty() && !search.knobs.contains(knob.name)) continue;
      if (rank < knob.values.size()) found.push_back({{knob.name, knob.values[rank]}});
    }
  }
  return found;
}

/// Each candidate changes every layer at once, since layers are timed one by one.
std::vector<kernels::Tuning> candidates_for(const std::vector<kernels::Step>& steps, const Search& search) {
  std::vector<kernels::Tuning> candidates;
  for (const kernels::Step& step : steps) {
    const std::vector<kernels::KnobSettings> settings = alternatives(step, search);
    for (std::size_t i = 0; i < std::min(search.most_candidates, settings.size()); ++i) {
      if (i == candidates.size()) candidates.emplace_back();
      candidates[i][step.layer] = settings[i];
    }
  }
  return candidates;
}

void make_case(const fs::path& bundle, const BundledCase& tried, const Target& target, const Search& search) {
  const fs::path folder = bundle / name_of(target.gpu.kind) / tried.of.name;
  fs::remove_all(folder);
  fs::create_directories(folder);
  const Case made = tried.of.make(target.gpu.kind);
  compiler::Options options{.code = {tried.target.empty() ? target : find_target(tried.target), tried.of.is_exact},
                            .separate_parameters = tried.check != BundledCase::Check::pytorch};
  nlohmann::json libraries;
  const auto add_library = [&](const kernels::Tuning& tuning) {
    options.code.tuning = tuning;
    const compiler::Artifact artifact = compiler::compile(*made.graph, options, "/dev/null");
    fs::copy_file(artifact.library, folder / fmt::format("{}.so", libraries.size()));
    std::vector<std::string> layers;
    layers.reserve(artifact.steps.size());
    for (const kernels::Step& step : artifact.steps) layers.push_back(step.layer.empty() ? step.kernel : step.layer);
    libraries.push_back({{"tuning", tuning}, {"layers", layers}});
    return artifact.steps;
  };
  const TemporaryFolder dump;
  setenv("PLANISH_DUMP", dump.path("").c_str(), 1);
  const std::vector<kernels::Step> steps = add_library({});
  unsetenv("PLANISH_DUMP");
  const char* source = target.gpu.kind == DeviceKind::cuda ? "kernels.cu" : "kernels.cl";
  fs::copy_file(dump.path(source), folder / source);
  if (tried.is_timed) std::ranges::for_each(candidates_for(steps, search), add_library);

  const std::vector<BundledCase> all = bundled_cases({});
  const auto place = std::ranges::find(all, tried.of.name, [](const BundledCase& each) { return each.of.name; });
  std::ofstream(folder / "case.json") << nlohmann::json{{"order", place - all.begin()},
                                                        {"is_checked", tried.check != BundledCase::Check::none},
                                                        {"is_timed", tried.is_timed},
                                                        {"libraries", libraries}};
}

void make_bundle(const fs::path& folder, std::span<char*> arguments) {
  std::vector<std::string> targets;
  std::vector<std::string> names;
  Search search;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string word = arguments[i];
    if (word == "--target" && i + 1 < arguments.size()) {
      targets.emplace_back(arguments[++i]);
    } else if (word == "--candidates" && i + 1 < arguments.size()) {
      search.most_candidates = std::stoul(arguments[++i]);
    } else if (word == "--knob" && i + 1 < arguments.size()) {
      search.knobs.emplace(arguments[++i]);
    } else {
      names.push_back(word);
    }
  }
  if (targets.empty()) targets = {"cuda", "opencl"};
  for (const std::string& name : targets) {
    const Target target = find_target(name);
    for (const BundledCase& each : bundled_cases(names)) {
      if (!each.needs_cuda || target.gpu.kind == DeviceKind::cuda) make_case(folder, each, target, search);
    }
  }
}

}  // namespace
}  // namespace planish::test

int main(int argc, char** argv) try {
  if (argc < 2)
    throw planish::UserError("expected FOLDER [--target TARGET]... [--candidates COUNT] [--knob NAME]... [CASE...]");
  setenv("PLANISH_NVRTC", PLANISH_NVRTC, 0);
  planish::test::make_bundle(argv[1], {argv + 2, argv + argc});
} catch (const std::exception& error) {
  fmt::print(stderr, "make_bundle: {}\n", error.what());
  return 1;
}
