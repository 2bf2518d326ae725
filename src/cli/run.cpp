#include <cmath>
#include <numeric>

#include "base/convert.h"
#include "base/input_log.h"
#include "base/order.h"
#include "base/text.h"
#include "cli/inputs.h"
#include "cli/report.h"
#include "io/media/imagenet.h"
#include "io/tensors/formats.h"
#include "run/module/types.h"

namespace planish::cli {
namespace {

struct RunCommandArguments : RunArguments {
  std::string output;
};

/// A classifier gives one row of floats for one picture.
bool holds_scores(const HostTensor& tensor) {
  return is_float(tensor.dtype()) && tensor.rank() >= 2 && tensor.size() > 1 && tensor.size() == tensor.shape()[1];
}

/// A model that names no classes is taken to have ImageNet's if it has as many.
std::string label_of(std::int64_t number, std::size_t classes, const Json& annotations) {
  if (annotations.contains("labels")) {
    const Json& labels = annotations["labels"];
    return labels.size() != classes ? "" : labels.value(std::to_string(number), "");
  }
  const std::span<const std::string_view> names = io::imagenet_class_names();
  return std::string(classes == names.size() ? names[number] : "");
}

Json top_classes(std::span<const double> scores, const Json& annotations) {
  constexpr std::size_t kShown = 5;
  Order order = identity_order(static_cast<int>(scores.size()));
  // NaN sorts last, and ties go to the lower class.
  std::ranges::sort(order, {},
                    [&](std::int64_t i) { return std::pair(std::isnan(scores[i]) ? INFINITY : -scores[i], i); });
  const double sum = std::accumulate(scores.begin(), scores.end(), 0.0);
  const bool are_probabilities = scores[order.back()] >= 0 && std::abs(sum - 1) < 1e-3;
  const auto weight = [&](double score) { return are_probabilities ? score : std::exp(score - scores[order[0]]); };
  const double total = std::transform_reduce(scores.begin(), scores.end(), 0.0, std::plus(), weight);

  Json top = Json::array();
  for (const std::int64_t i : std::span(order).first(std::min(kShown, order.size()))) {
    top.push_back({{"class", i},
                   {"label", label_of(i, scores.size(), annotations)},
                   {"score", scores[i]},
                   {"probability", weight(scores[i]) / total}});
  }
  return top;
}

int run(const RunCommandArguments& arguments) {
  if (!arguments.output.empty()) io::format_for(arguments.output);
  InputLog::claim(arguments.output);
  const Module model = open_model(arguments);
  const RunInputs inputs = read_inputs(arguments, model, MissingInput::is_an_error);
  std::vector<NamedTensor> outputs;
  for (const NDArray& output : model(inputs.arrays()))
    outputs.push_back({model.outputs()[outputs.size()].name, to_tensor(output)});
  if (!arguments.output.empty()) io::save_tensors(arguments.output, outputs);
  const Json annotations = inputs.has_picture ? Json::parse(model.graph_json()).at("annotations") : Json::object();
  if (annotations.value("seeded_weights", false)) {
    fmt::print(stderr,
               "planish: warning: the weights are random, so the classes mean nothing; try --weights or "
               "hf:timm/resnet18.a1_in1k\n");
  }

  Json report = Json::array();
  for (const auto& [name, tensor] : outputs) {
    constexpr std::size_t kShown = 6;
    const HostTensor wide = convert(tensor, ElementType::f64);
    const std::span<const double> values = wide.values<double>();
    Json& entry = report.emplace_back(Json{{"name", name}, {"type", describe(tensor.dtype(), tensor.shape())}});
    if (inputs.has_picture && holds_scores(tensor)) entry["top"] = top_classes(values, annotations);
    if (arguments.json) continue;
    fmt::print("{} {}", printable(name), describe(tensor.dtype(), tensor.shape()));
    if (!entry.contains("top")) {
      const auto brief = [](double value) { return fmt::format("{:g}", value); };
      fmt::print(": {}{}", join(values.first(std::min(kShown, values.size())), " ", brief),
                 values.size() > kShown ? " ..." : "");
    }
    for (const Json& best : entry.value("top", Json::array())) {
      fmt::print("\n  {:5.1f}%  {:>4}  {}", 100 * best["probability"].get<double>(), best["class"].get<int>(),
                 printable(best["label"].get<std::string>()));
    }
    fmt::print("\n");
  }
  if (arguments.json) print_json({{"outputs", report}});
  return 0;
}

}  // namespace

Subcommand run_command() {
  const auto arguments = std::make_shared<RunCommandArguments>();
  return {
      "run", "Run a model on tensors or a picture", "planish run hf:timm/resnet18.a1_in1k --input data=photo.jpg",
      arguments->run_options_and({{"-o,--output", &arguments->output, "Save the outputs under their names", "OUT.npz"},
                                  arguments->device_option()}),
      [arguments] { return run(*arguments); }};
}

}  // namespace planish::cli
