// Other projects' headers that most files use. None of ours belongs here, since that would hide a missing include.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <deque>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <nlohmann/json.hpp>
#include <numeric>
#include <optional>
#include <ranges>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

namespace planish::precompiled {

/// Never called. The templates that it uses are instantiated once, here, and not again in every file.
template <class Json>
std::string use_json(const std::string& text) {
  Json json = Json::parse(text);
  json["a"] = {{"b", text}, {"c", std::int64_t{}}, {"d", 0.5}, {"e", true}, {"f", std::vector{text}}};
  for (const auto& [key, value] : json.items()) json.push_back(value == "g" && value.contains(key));
  for (const Json& value : json.at("h")) json.push_back(value.template get<std::int64_t>());
  return json.value("i", text) + json.at(text).template get<std::string>() + json.dump();
}

inline std::string use_templates(const std::string& text, const std::vector<std::int64_t>& numbers) {
  std::map<std::string, std::string> map{{text, use_json<nlohmann::json>(text)}};
  std::set<std::string> set{map[text]};
  std::vector<std::string> texts{use_json<nlohmann::ordered_json>(text)};
  texts.push_back(fmt::format("{} {} {} {}", text, "", std::string_view(), fmt::join(numbers, " ")));
  return fmt::format("{} {} {} {} {}", 0, std::int64_t{}, set.size(), 0.5, fmt::join(texts, " "));
}

}  // namespace planish::precompiled
