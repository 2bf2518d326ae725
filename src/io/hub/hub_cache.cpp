#include "io/hub/hub_cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/text.h"
#include "io/hub/hub_blob.h"

namespace planish::io {
namespace {

namespace fs = std::filesystem;

void write_if_possible(const fs::path& path, std::string_view text) {
  std::error_code shown_by_opening;
  fs::create_directories(path.parent_path(), shown_by_opening);
  try {
    AtomicFile file(path);
    file.write(text);
    file.commit();
  } catch (const FileError&) {
    return;
  }
}

/// A smaller file is hashed at each use, which costs less than a request.
constexpr std::uint64_t kLeastStampedBytes = 1 << 20;

std::string stamp_of(const fs::path& path) {
  return fmt::format("{}:{}", fs::file_size(path), fs::last_write_time(path).time_since_epoch().count());
}

bool is_still_at(const fs::path& path, const FileDescriptor& file) {
  struct stat opened{};
  struct stat named{};
  return fstat(file.get(), &opened) == 0 && stat(path.c_str(), &named) == 0 && opened.st_ino == named.st_ino;
}

}  // namespace

bool is_hex(std::string_view text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

HubCache::HubCache(const HubSettings& settings, const std::string& repo)
    : root_(settings.cache / ("models--" + join(split(repo, '/'), "--"))), uses_links_(settings.uses_links) {}

void HubCache::create() const {
  fs::create_directories(root_ / "blobs");
  // Backup programs skip a folder that has this.
  const fs::path tag = root_.parent_path() / "CACHEDIR.TAG";
  if (!fs::exists(tag)) write_if_possible(tag, "Signature: 8a477f597d28d172789f06886806bc55\n");
}

std::optional<std::string> HubCache::commit_of(const std::string& revision) const {
  std::string commit;
  std::ifstream(root_ / "refs" / revision) >> commit;
  return is_hex(commit, kSha1Digits) ? std::optional(commit) : std::nullopt;
}

std::string HubCache::etag_of(const std::string& commit, const std::string& file) const {
  std::error_code is_no_link;
  return fs::read_symlink(snapshot(commit, file), is_no_link).filename();
}

fs::path HubCache::stamp_for(const fs::path& path, const std::string& etag) const {
  std::error_code no_blob;
  return root_ / ".planish/sound" / (fs::equivalent(path, blob(etag), no_blob) ? etag : etag + ".copy");
}

bool HubCache::is_sound(const fs::path& path, const std::string& etag) const {
  if (!fs::is_regular_file(path)) return false;
  if (!is_checksum(etag)) return true;
  if (fs::file_size(path) < kLeastStampedBytes) return has_contents(path, etag);
  std::string stamp;
  std::ifstream(stamp_for(path, etag)) >> stamp;
  if (stamp == stamp_of(path) || access(root_.c_str(), W_OK) != 0) return true;
  if (!has_contents(path, etag)) return false;
  // huggingface_hub does not sync its downloads, and our record of a sound blob must not outlive the blob in a power
  // cut.
  make_durable(path);
  record_sound(path, etag);
  return true;
}

void HubCache::record_sound(const fs::path& path, const std::string& etag) const {
  if (fs::file_size(path) >= kLeastStampedBytes) write_if_possible(stamp_for(path, etag), stamp_of(path));
}

void HubCache::link(const std::string& commit, const std::string& file, const std::string& etag) const {
  const fs::path path = snapshot(commit, file);
  fs::create_directories(path.parent_path());
  // Relative, so that the cache can be moved or mounted elsewhere.
  const fs::path target = blob(etag).lexically_relative(path.parent_path());
  std::error_code error;
  if (fs::read_symlink(path, error) == target) return;
  fs::remove(path);
  if (uses_links_) {
    fs::create_symlink(target, path, error);
    if (!error || error == std::errc::file_exists) return;
  }
  // Some file systems have no links.
  AtomicFile copy(path);
  copy.write(map_file(blob(etag)).bytes());
  copy.commit();
}

bool HubCache::known_missing(const std::string& commit, const std::string& file) const {
  if (fs::is_regular_file(root_ / ".no_exist" / commit / file)) return true;
  const fs::path listing = root_ / "trees" / (commit + ".json");
  if (!fs::is_regular_file(listing)) return false;
  nlohmann::json tree = nlohmann::json::parse(std::ifstream(listing), nullptr, false);
  return tree.is_object() && tree["format_version"] == 1 && tree["files"].is_object() && !tree["files"].contains(file);
}

bool HubCache::was_not_served(const std::string& commit, const std::string& file) const {
  return fs::is_regular_file(root_ / ".planish/404" / commit / file);
}

void HubCache::record_commit(const std::string& revision, const std::string& commit) const {
  if (revision != commit && commit_of(revision) != commit) write_if_possible(root_ / "refs" / revision, commit);
}

// A bare 404 is recorded in our own folder. huggingface_hub would trust an entry of .no_exist, and never ask again.
void HubCache::record_not_served(const std::string& commit, const std::string& file) const {
  if (!was_not_served(commit, file)) write_if_possible(root_ / ".planish/404" / commit / file, "");
}

void HubCache::record_missing(const std::string& commit, const std::string& file) const {
  write_if_possible(root_ / ".no_exist" / commit / file, "");
}

BlobLock::BlobLock(const HubCache& cache, const std::string& etag, const std::function<void()>& before_waiting) {
  const fs::path path = cache.root().parent_path() / ".locks" / cache.root().filename() / (etag + ".lock");
  std::error_code shown_by_opening;
  fs::create_directories(path.parent_path(), shown_by_opening);
  // huggingface_hub may delete the lock file when it unlocks, so we retry until we hold the file that is at the path.
  for (;;) {
    FileDescriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0664));
    if (!file) return;
    fchmod(file.get(), 0664);  // Whatever the umask, for a cache that a group shares.
    int outcome = flock(file.get(), LOCK_EX | LOCK_NB);
    if (outcome != 0 && errno == EWOULDBLOCK) {
      before_waiting();
      outcome = flock(file.get(), LOCK_EX);
    }
    if (outcome != 0 && errno != EINTR) return;
    if (outcome == 0 && is_still_at(path, file)) {
      file_ = std::move(file);
      return;
    }
  }
}

// Closing is not enough if a child has been forked meanwhile.
BlobLock::~BlobLock() {
  if (file_) flock(file_.get(), LOCK_UN);
}

}  // namespace planish::io
