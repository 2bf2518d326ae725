#include "io/hub/hub_settings.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <fstream>

#include "base/environment.h"
#include "base/error.h"
#include "base/text.h"

namespace planish::io {
namespace {

namespace fs = std::filesystem;

bool is_switched_on(const char* name) {
  const std::string value = lower_case(environment(name));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

long seconds_setting(const char* name) {
  // The default is longer than huggingface_hub's 10 seconds, since a mirror may fetch a file before it answers.
  const std::string text = environment(name, "120");
  int seconds = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seconds);
  if (error != std::errc() || *end != '\0' || seconds < 0)
    throw UserError("{} is '{}'; expected a whole number of seconds", name, text);
  return seconds > 0 ? seconds : 120;
}

fs::path user_home() {
  if (std::string home = environment("HOME"); !home.empty()) return home;
  const passwd* user = getpwuid(getuid());
  return user ? user->pw_dir : "/";
}

/// Replaces $NAME and ${NAME} where the variable is set.
std::string with_variables(std::string text) {
  for (std::size_t at = 0; (at = text.find('$', at)) != std::string::npos;) {
    const bool is_braced = text[at + 1] == '{';
    const std::size_t first = at + (is_braced ? 2 : 1);
    std::size_t end = first;
    while (std::isalnum(static_cast<unsigned char>(text[end])) || text[end] == '_') ++end;
    const char* value = is_braced && text[end] != '}' ? nullptr : std::getenv(text.substr(first, end - first).c_str());
    if (value) text.replace(at, end + (is_braced ? 1 : 0) - at, value);
    at += value ? std::string_view(value).size() : 1;
  }
  return text;
}

/// Settings in Dockerfiles and .env files often hold a tilde or a variable that no shell has expanded.
fs::path path_setting(const char* name, const fs::path& fallback) {
  const std::string value = environment(name);
  if (value.empty()) return fallback;
  return with_variables(value == "~" || value.starts_with("~/") ? user_home().string() + value.substr(1) : value);
}

/// Returns the token, and where it is from.
std::pair<std::string, std::string> find_token(const fs::path& home) {
  if (is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return {};
  const char* variable = environment("HF_TOKEN").empty() ? "HUGGING_FACE_HUB_TOKEN" : "HF_TOKEN";
  std::string token = environment(variable);
  std::erase_if(token, [](unsigned char c) { return std::isspace(c); });
  if (!token.empty()) return {token, variable};
  const fs::path file = path_setting("HF_TOKEN_PATH", home / "token");
  std::ifstream(file) >> token;
  return {token, file};
}

std::string find_endpoint() {
  std::string endpoint = environment("HF_ENDPOINT", "https://huggingface.co");
  while (endpoint.ends_with('/')) endpoint.pop_back();
  if (endpoint.starts_with("https://") || endpoint.starts_with("http://")) return endpoint;
  throw UserError("HF_ENDPOINT is '{}', but must start with https:// or http://", endpoint);
}

}  // namespace

HubSettings HubSettings::from_environment() {
  const fs::path home = path_setting("HF_HOME", path_setting("XDG_CACHE_HOME", user_home() / ".cache") / "huggingface");
  const char* offline = environment("HF_HUB_OFFLINE").empty() ? "TRANSFORMERS_OFFLINE" : "HF_HUB_OFFLINE";
  const auto [token, token_source] = find_token(home);
  return {.endpoint = find_endpoint(),
          .token = token,
          .token_source = token_source,
          .cache = path_setting("HF_HUB_CACHE", path_setting("HUGGINGFACE_HUB_CACHE", home / "hub")),
          .offline_by = is_switched_on(offline) ? offline : "",
          .shows_progress = !is_switched_on("HF_HUB_DISABLE_PROGRESS_BARS"),
          .uses_links = !is_switched_on("HF_HUB_DISABLE_SYMLINKS"),
          .answer_seconds = seconds_setting("HF_HUB_ETAG_TIMEOUT"),
          .stall_seconds = seconds_setting("HF_HUB_DOWNLOAD_TIMEOUT")};
}

}  // namespace planish::io
