#include "formats/hub.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <chrono>
#include <cstdio>
#include <thread>

#include "base/file.h"
#include "base/text.h"
#include "formats/http.h"
#include "formats/hub_blob.h"
#include "formats/hub_cache.h"
#include "formats/progress_bar.h"

namespace planish::formats {
namespace {

namespace fs = std::filesystem;

constexpr int kMostRedirects = 10;

bool is_plain(char c) { return std::isalnum(static_cast<unsigned char>(c)) || c == '-' || c == '_' || c == '.'; }

bool is_file_name(std::string_view name) {
  return !name.empty() && name != "." && name != ".." && name.find('\0') == std::string_view::npos;
}

bool is_plain_name(std::string_view name) { return is_file_name(name) && std::ranges::all_of(name, is_plain); }

/// Both names become paths in the cache, where "--" stands for the repository's slash.
void check_names(const std::string& repo, const std::string& file) {
  const std::vector<std::string> names = split(repo, '/');
  if (names.size() != 2 || !std::ranges::all_of(names, is_plain_name) || repo.find("--") != std::string::npos) {
    throw UserError("'{}' is not a repository's name; write OWNER/NAME, as in hf:timm/resnet18.a1_in1k", repo);
  }
  if (file.empty() || file.ends_with('/') || !std::ranges::all_of(split(file, '/'), is_file_name)) {
    throw UserError("'{}' is not a file's path within hf:{}; write it as in onnx/model.onnx", file, repo);
  }
}

std::string url_escaped(std::string_view path) {
  std::string escaped;
  for (const char c : path) {
    escaped += is_plain(c) || c == '/' ? std::string(1, c) : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return escaped;
}

std::optional<std::uint64_t> number_in(const std::string& header) {
  std::uint64_t number = 0;
  const bool is_number = std::from_chars(header.data(), header.data() + header.size(), number).ec == std::errc();
  return is_number ? std::optional(number) : std::nullopt;
}

/// The hub answers, but not with the file, and asking again would not help.
class HubRefusal : public UserError {
 public:
  using UserError::UserError;
};

/// The hub is overloaded or failing.
class HubBusy : public NetworkError {
 public:
  explicit HubBusy(const HttpResponse& response)
      : NetworkError("HTTP {}", response.status), pause(number_in(response.header("retry-after"))) {}

  std::optional<std::uint64_t> pause;  ///< The seconds that it asks for.
};

/// Spaces out the attempts that get nowhere, and ends them.
class Patience {
 public:
  /// Returns false if it is time to give up.
  bool wait_after(const NetworkError& error) {
    constexpr int kMostPauses = 4;
    constexpr std::uint64_t kLongestSeconds = 30;
    const auto* busy = dynamic_cast<const HubBusy*>(&error);
    const std::optional<std::uint64_t> asked = busy ? busy->pause : std::nullopt;
    if (pauses_ == kMostPauses || asked > kLongestSeconds) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(asked ? *asked * 1000 : 250U << pauses_));
    ++pauses_;
    return true;
  }

 private:
  int pauses_ = 0;
};

/// What the hub says about the current version of a file.
struct Version {
  std::string commit;
  std::string etag;
  std::optional<std::uint64_t> size;
};

class HubFile {
 public:
  HubFile(const std::string& repo, std::string file, HubProgress progress, HubWarning warn)
      : repo_(repo),
        file_(std::move(file)),
        cache_(settings_, repo),
        progress_(std::move(progress)),
        warn_(std::move(warn)) {}

  /// Gives nothing only offline, and if the file `may_be_absent`. A failed request must not pass for an absent file.
  std::optional<std::string> locate(bool may_be_absent) const {
    if (!settings_.offline_by.empty()) return without_hub(settings_.offline_by + " is set", may_be_absent);
    std::string obstacle;
    try {
      return fetch(ask_patiently());
    } catch (const NetworkError& error) {
      obstacle = fmt::format("the request to {} failed ({})", settings_.endpoint, error.what());
    } catch (const HubRefusal& refusal) {
      obstacle = refusal.what();
    }
    if (cached()) warn(fmt::format("{}; using the cached copy of {}", obstacle, name()));
    return without_hub(obstacle, false);
  }

 private:
  std::string name() const { return fmt::format("hf:{}/{}", repo_, file_); }

  void warn(const std::string& message) const {
    if (warn_) {
      warn_(message);
    } else {
      std::fprintf(stderr, "planish: warning: %s\n", printable(message).c_str());
    }
  }

  NoSuchHubFile no_such_file() const {
    return NoSuchHubFile("hf:{} has no file '{}'; its files are listed at {}/{}/tree/main", repo_, file_,
                         settings_.endpoint, repo_);
  }

  std::optional<std::string> cached() const {
    const std::optional<std::string> commit = cache_.main_commit();
    if (!commit || !fs::is_regular_file(cache_.snapshot(*commit, file_))) return std::nullopt;
    return cache_.snapshot(*commit, file_);
  }

  std::optional<std::string> without_hub(const std::string& obstacle, bool may_be_absent) const {
    if (std::optional<std::string> path = cached()) return path;
    const std::optional<std::string> commit = cache_.main_commit();
    if (commit && cache_.known_missing(*commit, file_)) throw no_such_file();
    if (!may_be_absent || !commit || !fs::exists(cache_.snapshot(*commit, "")))
      throw UserError("cannot get {}: {}, and there is no copy in {}", name(), obstacle, cache_.root().string());
    warn(fmt::format("{}; going on without {}, which is not in the cache", obstacle, name()));
    return std::nullopt;
  }

  /// Follows redirects, showing the token only to the endpoint's own scheme, host and port. Without `on_body` it stops
  /// at one that describes the file, since the storage server behind it would not.
  HttpResponse request(const HttpBodyReader& on_body = {}, std::uint64_t first_byte = 0) const {
    const std::string& endpoint = settings_.endpoint;
    const std::string origin = endpoint.substr(0, endpoint.find('/', endpoint.find("//") + 2)) + '/';
    const long seconds = on_body ? settings_.stall_seconds : settings_.answer_seconds;
    std::string url = fmt::format("{}/{}/resolve/main/{}", endpoint, repo_, url_escaped(file_));
    for (int hops = 0; hops <= kMostRedirects; ++hops) {
      HttpResponse response =
          send_request({url, url.starts_with(origin) ? settings_.token : "", seconds, on_body, first_byte});
      if (response.redirect_url.empty() || (!on_body && response.headers.contains("x-linked-etag"))) return response;
      if (url.starts_with("https:") && !response.redirect_url.starts_with("https:"))
        throw HubRefusal("{} redirects to an unencrypted address", endpoint);
      url = response.redirect_url;
    }
    throw HubRefusal("{} leads through more than {} redirects", endpoint, kMostRedirects);
  }

  void check_status(const HttpResponse& response) const {
    if (response.is_success() || !response.redirect_url.empty()) return;
    // The hub does not tell strangers whether a repository is private or absent.
    if (response.status == 401 || response.status == 403 || response.header("x-error-code") == "RepoNotFound") {
      throw HubRefusal(
          "access is refused (HTTP {}; check the name, and if the repository is private or gated, set HF_TOKEN to a "
          "token that may read it)",
          response.status);
    }
    if (response.status == 429 || response.status >= 500) throw HubBusy(response);
    throw HubRefusal("{} answers with HTTP {}", settings_.endpoint, response.status);
  }

  Version ask_version() const {
    const HttpResponse response = request();
    const bool linked = response.headers.contains("x-linked-etag");
    Version version{response.header("x-repo-commit"), response.header(linked ? "x-linked-etag" : "etag")};
    if (response.status == 404 && response.header("x-error-code") != "RepoNotFound") {
      if (is_hex(version.commit, kSha1Digits)) {
        cache_.record_missing(version.commit, file_);
        // Moving to a newer commit would hide the files that are cached.
        if (!cache_.main_commit()) cache_.record_main_commit(version.commit);
      }
      throw no_such_file();
    }
    check_status(response);
    if (version.etag.starts_with("W/")) version.etag.erase(0, 2);
    std::erase(version.etag, '"');
    if (!is_hex(version.commit, kSha1Digits) || !is_plain_name(version.etag))
      throw NetworkError("the answer has no valid commit and ETag, so it is not from a Hugging Face hub");
    version.size = number_in(response.header("x-linked-size"));
    // A redirect's Content-Length is that of its own text.
    if (!version.size && response.redirect_url.empty()) version.size = number_in(response.header("content-length"));
    return version;
  }

  Version ask_patiently() const {
    for (Patience patience;;) {
      try {
        return ask_version();
      } catch (const HubBusy& busy) {
        if (cached() || !patience.wait_after(busy)) throw;
      }
    }
  }

  static bool is_complete(const fs::path& path, const Version& version) {
    return fs::is_regular_file(path) && (!version.size || fs::file_size(path) == *version.size);
  }

  std::string fetch(const Version& version) const {
    const fs::path path = cache_.snapshot(version.commit, file_);
    if (!is_complete(path, version)) {
      ProgressBar bar("downloading " + printable(file_));
      const HubProgress progress = progress_ ? progress_ : [&](std::uint64_t done, std::uint64_t total) {
        if (settings_.shows_progress) bar.show_bytes(done, total);
      };
      cache_.create();
      const BlobLock lock(cache_, version.etag, [&] { progress(0, version.size.value_or(0)); });
      if (!is_complete(path, version)) {
        if (!is_complete(cache_.blob(version.etag), version)) download(version, lock, progress);
        cache_.link(version.commit, file_, version.etag);
      }
    }
    cache_.record_main_commit(version.commit);
    return path;
  }

  void download(const Version& version, const BlobLock& lock, const HubProgress& progress) const {
    PartialBlob blob(cache_.blob(version.etag), lock.is_held());
    if (blob.size() > 0) {
      receive_patiently(version, blob, progress);
      if (blob.commit()) return;
      blob.clear();  // What was left from before may be to blame.
    }
    receive_patiently(version, blob, progress);
    if (blob.commit()) return;
    blob.clear();
    throw NetworkError("the download does not match its checksum {}", version.etag);
  }

  /// Goes on after each break, for as long as that gets further.
  void receive_patiently(const Version& version, PartialBlob& blob, const HubProgress& progress) const {
    if (version.size && blob.size() > *version.size) blob.clear();
    std::uint64_t furthest = blob.size();
    for (Patience patience; blob.size() != version.size;) {
      try {
        receive_rest(version, blob, progress);
        return;
      } catch (const NetworkError& error) {
        if (blob.size() > furthest) {
          furthest = blob.size();
          patience = {};
        } else if (!patience.wait_after(error)) {
          throw;
        }
      }
    }
  }

  void receive_rest(const Version& version, PartialBlob& blob, const HubProgress& progress) const {
    constexpr long kRangeNotSatisfiable = 416;
    const auto discard = [&](const auto& error) {
      blob.clear();
      return error;
    };
    const auto take = [&](std::uint64_t offset, std::string_view piece) {
      if (offset == 0) blob.clear();
      if (offset != blob.size()) throw discard(NetworkError("the server sent the wrong part of the file"));
      if (version.size && offset + piece.size() > *version.size)
        throw discard(HubRefusal("the server sent more than the {} bytes that it announced", *version.size));
      blob.append(piece);
      progress(blob.size(), version.size.value_or(0));
    };
    const HttpResponse response = request(take, blob.has_checksum() ? blob.size() : 0);
    if (response.status == kRangeNotSatisfiable) throw discard(NetworkError("the rest cannot be had"));
    check_status(response);
    if (!version.size || blob.size() == *version.size) return;
    // A server may send less of a range than was asked for, and without a length a break looks like the end.
    if (response.status != 200 || !response.headers.contains("content-length"))
      throw NetworkError("{} of {} bytes arrived", blob.size(), *version.size);
    throw discard(HubRefusal("the server sent {} of the {} bytes that it announced", blob.size(), *version.size));
  }

  HubSettings settings_ = HubSettings::from_environment();
  std::string repo_;
  std::string file_;
  HubCache cache_;
  HubProgress progress_;
  HubWarning warn_;
};

std::optional<std::string> locate_on_hub(const std::string& repo, const std::string& file, const HubProgress& progress,
                                         const HubWarning& warn, bool may_be_absent) try {
  check_names(repo, file);
  return HubFile(repo, file, progress, warn).locate(may_be_absent);
} catch (const fs::filesystem_error& error) {
  throw UserError("cannot use '{}' in the download cache: {}; set HF_HUB_CACHE to a folder you can write to",
                  error.path1().string(), error.code().message());
} catch (const FileError& error) {
  throw UserError("cannot download hf:{}/{}: {}; HF_HUB_CACHE chooses the folder", repo, file, error.what());
}

}  // namespace

std::string fetch_from_hub(const std::string& repo, const std::string& file, const HubProgress& progress,
                           const HubWarning& warn) {
  const std::optional<std::string> path = locate_on_hub(repo, file, progress, warn, false);
  PLANISH_CHECK(path.has_value());
  return *path;
}

std::optional<std::string> find_on_hub(const std::string& repo, const std::string& file, const HubProgress& progress,
                                       const HubWarning& warn) try {
  return locate_on_hub(repo, file, progress, warn, true);
} catch (const NoSuchHubFile&) {
  return std::nullopt;
}

}  // namespace planish::formats
