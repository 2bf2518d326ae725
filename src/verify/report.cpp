#include "verify/report.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "io/error.h"

namespace planish::verify {
namespace {

using OrderedJson = nlohmann::ordered_json;

double share_of(const LayerVerdict& layer) { return std::max(layer.share, layer.mean_share); }

std::string percent(double share) {
  return std::isinf(share) ? "inf" : fmt::format("{:.{}f}%", 100 * share, share < 0.1 ? 2 : 0);
}

std::string error_of(const LayerVerdict& layer) {
  return fmt::format("{:.1e}", std::abs(layer.actual - layer.expected));
}

std::string operators_of(const LayerVerdict& layer) {
  return layer.bound_by.empty() ? layer.operators : fmt::format("{} (bound by {})", layer.operators, layer.bound_by);
}

std::string remark_on(const LayerVerdict& layer) {
  return layer.objection.empty() && layer.unbounded > 0 ? fmt::format("{} elements have no bound", layer.unbounded)
                                                        : layer.objection;
}

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char c : printable(io::escape_invalid_utf8(text)))
    safe +=
        std::string_view("&<>\"'").find(c) == std::string_view::npos ? std::string(1, c) : fmt::format("&#{};", int{c});
  return safe;
}

/// From a ten-thousandth of the bound to ten times it, by powers of ten.
std::string bar(double share) {
  return fmt::format(R"(<td><div class="scale"><div style="width:{:.1f}%"></div></div></td>)",
                     std::clamp(20 * (4 + std::log10(share)), 0.0, 100.0));
}

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; font: 14px system-ui, sans-serif }
body { margin: 2em }
table { border-collapse: collapse }
th, td { padding: .25em .7em; text-align: left; border-bottom: 1px solid #8884; overflow-wrap: anywhere }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
.scale { width: 15em; background: linear-gradient(to right, #8882 80%, #d334 80%) }
.scale div { height: 1em; background: #2a8 }
.failed { color: #d33; font-weight: bold }
.failed .scale div { background: #d33 }
small { display: block; opacity: .7 }
</style>
)";

}  // namespace

const LayerVerdict* Report::guilty_layer() const {
  const auto found = std::ranges::find_if_not(layers, &std::string::empty, &LayerVerdict::objection);
  return found == layers.end() ? nullptr : &*found;
}

bool Report::passed() const {
  const auto is_close = [&](const OutputComparison& output) { return passes(output); };
  return !guilty_layer() && std::ranges::all_of(outputs, is_close) && std::ranges::all_of(expected, is_close);
}

std::string Report::verdict() const {
  if (const LayerVerdict* layer = guilty_layer())
    return fmt::format("verify FAILED at '{}' ({}): {}", layer->name, layer->operators, layer->objection);
  const bool are_close = std::ranges::all_of(outputs, [&](const OutputComparison& output) { return passes(output); });
  return fmt::format(
      "verify {}: {} layers are within their bounds, and the outputs are {} {:g} of the reference{}",
      passed() ? "passed" : "FAILED", layers.size(), are_close ? "within" : "not within", tolerance,
      expected.empty() || !are_close ? "" : (passed() ? " and of those expected" : " but not of those expected"));
}

std::string Report::text() const {
  constexpr std::size_t kWidestName = 48;
  std::size_t width = 5;
  for (const LayerVerdict& layer : layers) width = std::max(width, std::min(layer.name.size(), kWidestName));
  std::string all =
      fmt::format("{:<{}} {:>8} {:>8} {:>7}  {}\n", "layer", width, "error", "bound", "used", "operators");
  for (const LayerVerdict& layer : layers) {
    all += fmt::format("{:<{}} {:>8} {:>8.1e} {:>7}  {}\n", layer.name, width, error_of(layer), layer.bound,
                       percent(share_of(layer)), operators_of(layer));
    if (!remark_on(layer).empty()) all += fmt::format("  {}\n", remark_on(layer));
  }
  for (const auto& [list, kind] : {std::pair(&outputs, ""), {&expected, " against the expected"}}) {
    for (const OutputComparison& output : *list) {
      all += fmt::format("{}{}: error {:.1e} of the largest value, {:.4g}\n", output.name, kind, output.error,
                         output.largest_magnitude);
      if (!passes(output))
        all +=
            fmt::format("  element {} is {}, and should be {}\n", output.worst_element, output.actual, output.expected);
    }
  }
  if (cached_positions > 0)
    all += fmt::format("the run was a decode step over a KV cache of {} positions\n", cached_positions);
  if (!guilty_layer()) {
    all += fmt::format("{} folded constants are the model's", constants);
    all += threads.empty() ? "\n" : fmt::format(", and {} threads give the bits of one\n", join(threads, " or "));
  }
  return printable(all + verdict()) + "\n";
}

OrderedJson Report::json() const {
  const auto of_outputs = [&](const std::vector<OutputComparison>& list) {
    OrderedJson all = OrderedJson::array();
    for (const OutputComparison& output : list)
      all.push_back({{"name", output.name},
                     {"passed", passes(output)},
                     {"error", output.error},
                     {"largest_magnitude", output.largest_magnitude}});
    return all;
  };
  OrderedJson all{{"passed", passed()},
                  {"tolerance", tolerance},
                  {"outputs", of_outputs(outputs)},
                  {"expected", of_outputs(expected)},
                  {"first_out_of_bounds", guilty_layer() ? OrderedJson(guilty_layer()->name) : OrderedJson()},
                  {"constants", constants},
                  {"cached_positions", cached_positions},
                  {"threads", threads},
                  {"layers", OrderedJson::array()}};
  for (const LayerVerdict& layer : layers) {
    all["layers"].push_back({{"name", layer.name},
                             {"nodes", layer.nodes},
                             {"operators", layer.operators},
                             {"algorithm", layer.algorithm},
                             {"type", layer.type},
                             {"passed", layer.objection.empty()},
                             {"error", std::abs(layer.actual - layer.expected)},
                             {"bound", layer.bound},
                             {"bound_by", layer.bound_by.empty() ? OrderedJson() : OrderedJson(layer.bound_by)},
                             {"share_of_bound", share_of(layer)},
                             {"unbounded_elements", layer.unbounded}});
  }
  return all;
}

std::string Report::html() const {
  const auto style = [](bool is_good) { return is_good ? "" : R"( class="failed")"; };
  std::string page = fmt::format(
      "{0}<title>{1}</title>\n<h1>{1}</h1>\n<p{2}>{3}</p>\n<p>Compiled for {4}. Bars are logarithmic, and the red "
      "ground starts at the bound.</p>\n",
      kHead, escaped(model), style(passed()), escaped(verdict()), escaped(target));
  const auto row = [&](bool is_good, const std::string& name, const std::string& detail, const std::string& error,
                       double bound, double share, const std::string& remark) {
    page += fmt::format(
        R"(<tr{}><td>{}<small>{}</small></td><td class="number">{}</td><td class="number">{:.1e}</td><td class="number">{}</td>{}<td>{}</td></tr>{})",
        style(is_good), escaped(name), escaped(detail), error, bound, percent(share), bar(share), escaped(remark),
        '\n');
  };
  const auto start_table = [&](std::string_view kind) {
    page += fmt::format(
        "<h2>{0}s</h2>\n<table>\n<tr><th>{0}</th><th>Error</th><th>Bound</th><th>Used</th><th></th><th></th></tr>\n",
        kind);
  };
  start_table("Output");
  for (const auto& [list, kind] : {std::pair(&outputs, "against the reference"), {&expected, "against the expected"}}) {
    for (const OutputComparison& output : *list)
      row(passes(output), output.name, kind, fmt::format("{:.1e}", output.error), tolerance,
          output.error > 0 ? output.error / tolerance : 0, "");
  }
  page += "</table>\n";
  start_table("Layer");
  for (const LayerVerdict& layer : layers) {
    row(layer.objection.empty(), layer.name,
        fmt::format("{}: {}, {}", layer.type, operators_of(layer), layer.algorithm), error_of(layer), layer.bound,
        share_of(layer), remark_on(layer));
  }
  return page + "</table>\n</html>\n";
}

}  // namespace planish::verify
