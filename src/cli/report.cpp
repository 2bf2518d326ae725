#include "cli/report.h"

#include <map>
#include <set>

#include "base/text.h"

namespace planish::cli {

void print_json(const Json& report) { fmt::print("{}\n", report.dump(2, ' ', false, Json::error_handler_t::replace)); }

void print_signature(const Json& description) {
  for (const std::string kind : {"input", "output"}) {
    for (const Json& tensor : description.at(kind + "s")) {
      print_field(kind, "{} {}", tensor.at("name").get<std::string>(), tensor.at("type").get<std::string>());
    }
  }
}

void print_library(const Json& description, std::uint64_t library_bytes) {
  if (description.contains("entries")) {
    for (const Json& entry : description["entries"]) {
      print_field("entry", "{}", entry.at("name").get<std::string>());
      print_signature(entry);
    }
  } else {
    print_signature(description);
  }
  print_field("size", "{}, {} {} of packed weights", human_bytes(library_bytes),
              description.at("holds_weights").get<bool>() ? "with" : "and apart from it",
              human_bytes(description.at("weight_bytes")));
  std::map<std::string, std::int64_t> typical;
  for (const Json& input : description.at("inputs")) {
    for (const Json& size : input.at("shape")) {
      if (size.is_string()) typical[size] = description.at("typical_sizes").at(size.get<std::string>());
    }
  }
  const auto assignment = [](const auto& size) { return fmt::format("{}={}", size.first, size.second); };
  print_field("memory", "{} for a run on one thread{}{}", human_bytes(description.at("run_memory_bytes")),
              typical.empty() ? "" : ", at ", join(typical, " ", assignment));
  if (description.contains("state_bytes_per_position"))
    print_field("cache", "{} for each token", human_bytes(description["state_bytes_per_position"]));
  if (description.contains("state_bytes_per_window_position"))
    print_field("window", "{} of that is needed only within the window",
                human_bytes(description["state_bytes_per_window_position"]));
  if (description.contains("state_bytes_per_slot"))
    print_field("state", "{} for each sequence", human_bytes(description["state_bytes_per_slot"]));
  print_field("needs", "{} with {}", description.at("architecture").get<std::string>(),
              join(description.at("cpu_features").get<std::vector<std::string>>(), " "));
  const std::string target = description.at("target");
  const std::string device = description.value("device", "cpu");
  if (device == "cpu" && target.find(',') != std::string::npos)
    print_field("", "and runs the newest that the CPU can of {}", target);
  const bool is_for_macos = description.value("system", "linux") == "macos";
  if (is_for_macos) print_field("", "macOS 13 or newer");
  if (device != "cpu") print_field("", "a device of {}", device);
  if (device == "metal" && !is_for_macos)
    print_field("", "Linux, which has none; for a Mac, compile with --target arm64-apple-macos,metal -o OUT.a");
  std::set<std::string> libraries;
  for (const Json& import : description.value("imports", Json::array())) libraries.insert(import.at("library"));
  if (!libraries.empty()) print_field("loads", "{}", join(libraries));
}

}  // namespace planish::cli
