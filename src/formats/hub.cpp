#include "formats/hub.h"

#include <sha1.h>
#include <sha2.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdio>
#include <fstream>
#include <optional>

#include "base/file.h"
#include "base/text.h"
#include "formats/http.h"
#include "formats/hub_cache.h"

namespace planish::formats {
namespace {

namespace fs = std::filesystem;

constexpr int kMostRedirects = 10;
constexpr std::size_t kSha1Digits = 40;
constexpr std::size_t kSha256Digits = 64;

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

bool is_offline() {
  std::string value = environment("HF_HUB_OFFLINE");
  std::ranges::transform(value, value.begin(), [](unsigned char c) { return std::tolower(c); });
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

std::string find_token() {
  std::string token = environment("HF_TOKEN");
  if (token.empty()) std::ifstream(environment("HF_TOKEN_PATH", hub_home() / "token")) >> token;
  std::erase_if(token, [](unsigned char c) { return std::isspace(c); });
  return token;
}

/// What the hub says about the current version of a file.
struct Version {
  std::string commit;
  std::string etag;
  std::optional<std::uint64_t> size;
};

/// A large file's ETag is its SHA-256, and a small one's is its name as a Git object. A mirror may use other tags.
class EtagCheck {
 public:
  explicit EtagCheck(std::string etag) : etag_(std::move(etag)) { SHA256Init(&sha256_); }

  void add(std::string_view piece) {
    if (is_hex(etag_, kSha256Digits)) SHA256Update(&sha256_, bytes(piece), piece.size());
    // Git hashes the length first, and the hub does not always give that in advance.
    if (is_hex(etag_, kSha1Digits)) contents_ += piece;
  }

  bool passes() {
    char digits[SHA256_DIGEST_STRING_LENGTH];
    if (is_hex(etag_, kSha256Digits)) return etag_ == SHA256End(&sha256_, digits);
    if (!is_hex(etag_, kSha1Digits)) return true;
    contents_.insert(0, fmt::format("blob {}{}", contents_.size(), '\0'));
    return etag_ == SHA1Data(bytes(contents_), contents_.size(), digits);
  }

 private:
  static const std::uint8_t* bytes(std::string_view text) { return reinterpret_cast<const std::uint8_t*>(text.data()); }

  std::string etag_;
  SHA2_CTX sha256_{};
  std::string contents_;
};

class HubFile {
 public:
  HubFile(const std::string& repo, std::string file) : repo_(repo), file_(std::move(file)), cache_(repo) {
    while (endpoint_.ends_with('/')) endpoint_.pop_back();
    if (!endpoint_.starts_with("https://") && !endpoint_.starts_with("http://")) {
      throw UserError("HF_ENDPOINT is '{}', but must start with https:// or http://", endpoint_);
    }
  }

  std::string fetch(const HubProgress& progress) const {
    const Version version = ask_version();
    const fs::path path = cache_.snapshot(version.commit, file_);
    if (!is_complete(path, version)) {
      if (!is_complete(cache_.blob(version.etag), version)) download(version, progress);
      cache_.link(version.commit, file_, version.etag);
    }
    cache_.set_main_commit(version.commit);
    return path;
  }

  /// `obstacle` says why the hub is not asked.
  std::string cached(std::string_view obstacle) const {
    if (const std::optional<std::string> commit = cache_.main_commit()) {
      if (fs::is_regular_file(cache_.snapshot(*commit, file_))) return cache_.snapshot(*commit, file_);
      if (cache_.known_missing(*commit, file_)) throw no_such_file();
    }
    throw UserError("cannot get {}: {}, and there is no copy in {}", name(), obstacle, cache_.root().string());
  }

  std::string name() const { return fmt::format("hf:{}/{}", repo_, file_); }
  const std::string& endpoint() const { return endpoint_; }

 private:
  NoSuchHubFile no_such_file() const {
    return NoSuchHubFile("hf:{} has no file '{}'; its files are listed at {}/{}/tree/main", repo_, file_, endpoint_,
                         repo_);
  }

  static bool is_complete(const fs::path& path, const Version& version) {
    return fs::is_regular_file(path) && (!version.size || fs::file_size(path) == *version.size);
  }

  /// Follows redirects, showing the token only to the endpoint's own scheme, host and port. Without `on_body` it stops
  /// at one that describes the file, since the storage server behind it would not.
  HttpResponse request(const std::function<void(std::string_view)>& on_body = {}) const {
    const std::string origin = endpoint_.substr(0, endpoint_.find('/', endpoint_.find("//") + 2)) + '/';
    std::string url = fmt::format("{}/{}/resolve/main/{}", endpoint_, repo_, url_escaped(file_));
    for (int hops = 0; hops <= kMostRedirects; ++hops) {
      HttpResponse response = send_request({url, url.starts_with(origin) ? find_token() : "", on_body});
      if (response.redirect_url.empty()) check_status(response);
      if (response.redirect_url.empty() || (!on_body && response.headers.contains("x-linked-etag"))) return response;
      if (url.starts_with("https:") && !response.redirect_url.starts_with("https:")) {
        throw NetworkError("redirected to an unencrypted address");
      }
      url = response.redirect_url;
    }
    throw NetworkError("more than {} redirects", kMostRedirects);
  }

  void check_status(const HttpResponse& response) const {
    if (response.status == 200) return;
    // The hub does not tell strangers whether a repository is private or absent.
    if (response.status == 401 || response.status == 403 || response.header("x-error-code") == "RepoNotFound") {
      throw UserError(
          "cannot get {} (HTTP {}): check the name; if the repository is private or gated, set HF_TOKEN to a token "
          "that may read it",
          name(), response.status);
    }
    if (response.status != 404) throw NetworkError("HTTP {}", response.status);
    const std::string commit = response.header("x-repo-commit");
    if (is_hex(commit, kSha1Digits)) cache_.record_missing(commit, file_);
    throw no_such_file();
  }

  Version ask_version() const {
    const HttpResponse response = request();
    const bool linked = response.headers.contains("x-linked-etag");
    Version version{response.header("x-repo-commit"), response.header(linked ? "x-linked-etag" : "etag")};
    if (version.etag.starts_with("W/")) version.etag.erase(0, 2);
    std::erase(version.etag, '"');
    if (!is_hex(version.commit, kSha1Digits) || !is_plain_name(version.etag)) {
      throw NetworkError("the answer has no valid commit and ETag, so it is not from a Hugging Face hub");
    }
    // A redirect's Content-Length is that of its own text.
    const std::string size = response.header(response.redirect_url.empty() ? "content-length" : "x-linked-size");
    if (std::uint64_t bytes = 0; std::from_chars(size.data(), size.data() + size.size(), bytes).ec == std::errc()) {
      version.size = bytes;
    }
    return version;
  }

  void download(const Version& version, const HubProgress& progress) const {
    fs::create_directories(cache_.blob(version.etag).parent_path());
    AtomicFile blob(cache_.blob(version.etag));
    EtagCheck check(version.etag);
    std::uint64_t received = 0;
    request([&](std::string_view piece) {
      received += piece.size();
      if (version.size && received > *version.size) throw NetworkError("more than {} bytes arrived", *version.size);
      check.add(piece);
      blob.write(piece);
      if (progress) progress(received, version.size.value_or(0));
    });
    if (version.size && received != *version.size)
      throw NetworkError("{} of {} bytes arrived", received, *version.size);
    if (!check.passes()) throw NetworkError("the download does not match its checksum {}", version.etag);
    blob.commit();
  }

  std::string repo_;
  std::string file_;
  HubCache cache_;
  std::string endpoint_ = environment("HF_ENDPOINT", "https://huggingface.co");
};

}  // namespace

std::string fetch_from_hub(const std::string& repo, const std::string& file, const HubProgress& progress,
                           const HubWarning& warn) try {
  check_names(repo, file);
  const HubFile wanted(repo, file);
  if (is_offline()) return wanted.cached("HF_HUB_OFFLINE is set");
  try {
    return wanted.fetch(progress);
  } catch (const NetworkError& error) {
    const std::string obstacle = fmt::format("the request to {} failed ({})", wanted.endpoint(), error.what());
    std::string path = wanted.cached(obstacle);
    const std::string message = fmt::format("{}; using the cached copy of {}", obstacle, wanted.name());
    if (warn) {
      warn(message);
    } else {
      std::fprintf(stderr, "planish: warning: %s\n", printable(message).c_str());
    }
    return path;
  }
} catch (const fs::filesystem_error& error) {
  throw UserError("cannot use '{}' in the download cache: {}; set HF_HUB_CACHE to a folder you can write to",
                  error.path1().string(), error.code().message());
}

}  // namespace planish::formats
