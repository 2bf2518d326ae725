#include <algorithm>
#include <array>

#include "base/text.h"
#include "planish/profile.h"

namespace planish {
namespace {

using ProfileRow = std::array<std::string, 7>;

/// Escapes control characters, including the line breaks that `printable` keeps.
std::string on_one_line(const std::string& text) { return join(split(printable(text), '\n'), "\\x0a"); }

std::string nodes_text(const StepProfile& step) {
  if (step.node.op_type.empty()) {
    const std::string names = join(step.nodes, " + ", &ModelNode::name);
    return names.empty() ? step.operators : fmt::format("{} ({})", names, step.operators);
  }
  return join(step.nodes, " + ", [](const ModelNode& node) { return fmt::format("{} ({})", node.name, node.op_type); });
}

bool passes_peak(const StepProfile& step) { return step.ceiling != "memory" && step.share_of_ceiling > 1.0; }

ProfileRow row_of(const StepProfile& step) {
  return {fmt::format("{:.3f}", step.seconds * 1e3),
          fmt::format("{:.1f}%", 100 * step.share_of_time),
          step.share_of_ceiling ? fmt::format("{:.0f}%", 100 * *step.share_of_ceiling) : "-",
          step.ceiling + (passes_peak(step) ? " *" : ""),
          on_one_line(step.result),
          on_one_line(step.algorithm),
          on_one_line(nodes_text(step))};
}

std::string aligned(const std::vector<ProfileRow>& rows) {
  std::array<std::size_t, std::tuple_size_v<ProfileRow>> widths{};
  for (const ProfileRow& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const ProfileRow& row : rows) {
    text += fmt::format("{:>{}}  {:>{}}  {:>{}} {:<{}}  {:<{}}  {:<{}}  {}\n", row[0], widths[0], row[1], widths[1],
                        row[2], widths[2], row[3], widths[3], row[4], widths[4], row[5], widths[5], row[6]);
  }
  return text;
}

/// Each step counts for the operator of its main node.
std::string shares_by_operator(const std::vector<StepProfile>& steps) {
  constexpr std::size_t kMostListed = 8;
  std::map<std::string, double> shares;
  for (const StepProfile& step : steps) {
    if (!step.node.op_type.empty()) shares[step.node.op_type] += step.share_of_time;
  }
  std::vector<std::pair<std::string, double>> largest(shares.begin(), shares.end());
  std::ranges::sort(largest, std::greater(), [](const auto& share) { return share.second; });
  largest.resize(std::min(largest.size(), kMostListed));
  return join(largest, ", ", [](const auto& share) {
    return fmt::format("{} {:.1f}%", on_one_line(share.first), 100 * share.second);
  });
}

}  // namespace

std::string Profile::table() const {
  std::vector<ProfileRow> rows{{"ms", "time", "of", "ceiling", "result", "how", "nodes"}};
  std::ranges::transform(steps, std::back_inserter(rows), row_of);
  std::string text = aligned(rows);
  const auto add_line = [&](std::string_view label, const std::string& contents) {
    if (!contents.empty()) text += fmt::format("{:<13}{}\n", label, contents);
  };
  add_line("by operator", shares_by_operator(steps));
  add_line("peak", join(peaks, ", ", [](const auto& peak) {
             return fmt::format("{} {:.0f} {}/s", peak.first, peak.second * 1e-9,
                                peak.first == "int8" ? "GOP" : "GFLOP");
           }));
  add_line("memory", join(bandwidths, ", ", [](const auto& rate) {
             return fmt::format("{:.0f} GB/s within {}", rate.second * 1e-9, human_bytes(rate.first));
           }));
  if (std::ranges::any_of(steps, passes_peak)) {
    add_line("*", "Past the peak. Work is counted as in a plain product; Winograd and paired products multiply less.");
  }
  if (std::ranges::any_of(steps, [](const StepProfile& step) { return step.ceiling.empty(); }))
    add_line("-", "No ceiling: the step ran on a GPU or did no work, or the library does not say how much it does.");
  return text;
}

}  // namespace planish
