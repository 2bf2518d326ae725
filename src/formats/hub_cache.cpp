#include "formats/hub_cache.h"

#include <pwd.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "base/file.h"
#include "base/text.h"

namespace planish::formats {
namespace {

namespace fs = std::filesystem;

fs::path user_home() {
  const passwd* user = getpwuid(getuid());
  return environment("HOME", user ? user->pw_dir : "/");
}

/// Settings in Dockerfiles and .env files often start with a tilde that no shell has expanded.
fs::path folder_setting(const char* name, const fs::path& fallback) {
  const std::string value = environment(name, fallback);
  return value.starts_with("~/") ? user_home() / value.substr(2) : fs::path(value);
}

void write_file(const fs::path& path, std::string_view text) {
  fs::create_directories(path.parent_path());
  AtomicFile file(path);
  file.write(text);
  file.commit();
}

}  // namespace

std::string environment(const char* name, const std::string& fallback) {
  const char* value = std::getenv(name);
  return value && *value ? value : fallback;
}

bool is_hex(std::string_view text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

fs::path hub_home() {
  return folder_setting("HF_HOME", folder_setting("XDG_CACHE_HOME", user_home() / ".cache") / "huggingface");
}

HubCache::HubCache(const std::string& repo)
    : root_(folder_setting("HF_HUB_CACHE", folder_setting("HUGGINGFACE_HUB_CACHE", hub_home() / "hub")) /
            ("models--" + join(split(repo, '/'), "--"))) {}

std::optional<std::string> HubCache::main_commit() const {
  std::string commit;
  std::ifstream(root_ / "refs/main") >> commit;
  return is_hex(commit, 40) ? std::optional(commit) : std::nullopt;
}

void HubCache::set_main_commit(const std::string& commit) const {
  if (main_commit() != commit) write_file(root_ / "refs/main", commit);
}

void HubCache::link(const std::string& commit, const std::string& file, const std::string& etag) const {
  const fs::path path = snapshot(commit, file);
  fs::create_directories(path.parent_path());
  // Relative, so that the cache can be moved or mounted elsewhere.
  const fs::path target = blob(etag).lexically_relative(path.parent_path());
  std::error_code error;
  if (fs::read_symlink(path, error) == target) return;
  fs::remove(path);
  fs::create_symlink(target, path, error);
  if (!error || error == std::errc::file_exists) return;
  // Some file systems have no links.
  AtomicFile copy(path);
  copy.write(map_file(blob(etag)).bytes());
  copy.commit();
}

bool HubCache::known_missing(const std::string& commit, const std::string& file) const {
  return fs::is_regular_file(root_ / ".no_exist" / commit / file);
}

void HubCache::record_missing(const std::string& commit, const std::string& file) const {
  // Only a hint for working offline, so a read-only cache may go without.
  const fs::path path = root_ / ".no_exist" / commit / file;
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  const std::ofstream marker(path);
}

}  // namespace planish::formats
