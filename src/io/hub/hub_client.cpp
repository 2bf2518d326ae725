#include "io/hub/hub_client.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <chrono>
#include <thread>

#include "base/text.h"
#include "io/hub/hub_cache.h"

namespace planish::io {
namespace {

constexpr int kMostRedirects = 10;

std::string url_escaped(std::string_view text, bool keeps_slashes) {
  std::string escaped;
  for (const char c : text) {
    const bool is_kept = is_plain_in_url(c) || (keeps_slashes && c == '/');
    escaped += is_kept ? std::string(1, c) : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return escaped;
}

std::optional<std::uint64_t> number_in(const std::string& header) {
  std::uint64_t number = 0;
  const bool is_number = std::from_chars(header.data(), header.data() + header.size(), number).ec == std::errc();
  return is_number ? std::optional(number) : std::nullopt;
}

/// The seconds that the server asks for. A RateLimit header such as `"resolvers";r=0;t=55` gives the requests that
/// remain in each quota, and the time until it is refilled, which the hub rounds down.
std::optional<std::uint64_t> pause_asked_by(const HttpResponse& response) {
  std::string quotas = response.status == 429 ? response.header("ratelimit") : "";
  std::erase(quotas, ' ');
  for (const std::string& quota : split(quotas, ',')) {
    const auto parameter = [&](std::string_view start) {
      const std::size_t at = quota.find(start);
      return at == std::string::npos ? std::nullopt : number_in(quota.substr(at + start.size()));
    };
    if (const auto seconds = parameter(";t="); seconds && parameter(";r=") == 0U) return *seconds + 1;
  }
  return number_in(response.header("retry-after"));
}

/// The hub is overloaded or failing.
class HubBusy : public NetworkError {
 public:
  HubBusy(long status, std::optional<std::uint64_t> seconds)
      : NetworkError("HTTP {}{}", status, seconds > 0U ? fmt::format("; it asks for a pause of {} s", *seconds) : ""),
        pause(seconds) {}

  std::optional<std::uint64_t> pause;
};

/// The retry policy: waits between attempts that make no progress, and limits their number.
class Patience {
 public:
  /// Returns false if it is time to give up.
  bool wait_after(const NetworkError& error, const HubWarning& warn) {
    // The hub counts requests over five minutes.
    constexpr std::uint64_t kLongestSeconds = 600;
    const auto* busy = dynamic_cast<const HubBusy*>(&error);
    const int most_pauses = busy ? 5 : 4;
    if (pauses_ >= most_pauses || (busy && busy->pause > kLongestSeconds)) return false;
    std::chrono::milliseconds pause(250U << pauses_);
    if (busy) pause = std::chrono::seconds(busy->pause.value_or(std::min(1U << pauses_, 8U)));
    if (busy && pause.count() > 0)
      warn(fmt::format("the hub is busy ({}); asking again in {} s", error.what(), pause.count() / 1000));
    std::this_thread::sleep_for(pause);
    ++pauses_;
    return true;
  }

 private:
  int pauses_ = 0;
};

}  // namespace

bool is_plain_in_url(char c) { return std::isalnum(static_cast<unsigned char>(c)) || c == '-' || c == '_' || c == '.'; }

bool is_file_name(std::string_view name) {
  return !name.empty() && name != "." && name != ".." &&
         std::ranges::none_of(name, [](char c) { return c == '\0' || c == '/'; });
}

/// Follows redirects, and sends the token only to the endpoint's own scheme, host and port. Without `on_body` it
/// returns the hub's own response, whose headers describe the file, and not that of the storage server behind a
/// redirect.
HttpResponse HubClient::request(const std::string& revision, const std::string& file, const HttpBodyReader& on_body,
                                std::uint64_t first_byte) const {
  const std::string& endpoint = settings_.endpoint;
  const std::string origin = endpoint.substr(0, endpoint.find('/', endpoint.find("//") + 2)) + '/';
  const long seconds = on_body ? settings_.stall_seconds : settings_.answer_seconds;
  std::string url =
      fmt::format("{}/{}/resolve/{}/{}", endpoint, repo_, url_escaped(revision, false), url_escaped(file, true));
  std::optional<HttpResponse> describing;
  for (int hops = 0; hops <= kMostRedirects; ++hops) {
    HttpResponse response =
        send_request({url, url.starts_with(origin) ? settings_.token : "", seconds, on_body, first_byte});
    const bool has_commit = response.headers.contains("x-repo-commit");
    if (response.redirect_url.empty()) return describing && !has_commit ? *describing : response;
    if (!on_body && has_commit && response.headers.contains("etag")) describing = response;
    if (!on_body && response.headers.contains("x-linked-etag")) return response;
    if (describing && !response.redirect_url.starts_with(origin)) return *describing;
    if (url.starts_with("https:") && !response.redirect_url.starts_with("https:"))
      throw HubRefusal("{} redirects to an unencrypted address", endpoint);
    url = response.redirect_url;
  }
  throw HubRefusal("{} leads through more than {} redirects", endpoint, kMostRedirects);
}

void HubClient::check_status(const HttpResponse& response) const {
  if (response.is_success() || !response.redirect_url.empty()) return;
  const long status = response.status;
  const std::string code = response.header("x-error-code");
  const std::string message = response.header("x-error-message");
  const std::string answer = fmt::format("HTTP {}{}{}", status, message.empty() ? "" : ": ", message);
  const bool has_token = !settings_.token.empty();
  if (status == 401 && has_token) {
    throw HubRefusal("the token from {} was refused ({}); it may be mistyped, expired or revoked, so replace it",
                     settings_.token_source, answer);
  }
  if (code == "GatedRepo") {
    throw HubRefusal("the repository is gated ({}); ask for access at {}/{}{}", answer, settings_.endpoint, repo_,
                     has_token ? "" : ", and set HF_TOKEN to a token of that account");
  }
  // The hub does not tell strangers whether a repository is private or absent.
  if (code == "RepoNotFound" || (code.empty() && (status == 401 || status == 403))) {
    throw HubRefusal("access is refused ({}; check the name, and if the repository is private or gated, {})", answer,
                     has_token ? fmt::format("that the token from {} may read it", settings_.token_source)
                               : "set HF_TOKEN to a token that may read it");
  }
  const bool may_pass = status == 408 || status == 429 || status >= 500;
  if (may_pass && code != "EgressLimitReached") throw HubBusy(status, pause_asked_by(response));
  throw HubRefusal("{} answers with {}", settings_.endpoint, answer);
}

HubVersion HubClient::describe_once(const std::string& revision, const std::string& file) const {
  const HttpResponse response = request(revision, file);
  const bool linked = response.headers.contains("x-linked-etag");
  HubVersion version{response.header("x-repo-commit"), response.header(linked ? "x-linked-etag" : "etag")};
  if (!is_hex(version.commit, kSha1Digits)) version.commit.clear();
  const std::string code = response.header("x-error-code");
  if (code == "RevisionNotFound") {
    throw UserError("hf:{} has no branch, tag or commit '{}'; write a slash in its name as %2F", repo_, revision);
  }
  if (code == "EntryNotFound") return {.commit = version.commit, .is_missing = true};
  if (response.status == 404 && code.empty()) throw Bare404("{} answers with HTTP 404", settings_.endpoint);
  check_status(response);
  if (version.etag.starts_with("W/")) version.etag.erase(0, 2);
  std::erase(version.etag, '"');
  if (version.commit.empty() || !is_file_name(version.etag)) {
    throw HubRefusal("the answer of {} has no valid commit and ETag, so it is not from a Hugging Face hub",
                     settings_.endpoint);
  }
  version.size = number_in(response.header("x-linked-size"));
  // A redirect's Content-Length is that of its own text.
  if (!version.size && response.redirect_url.empty()) version.size = number_in(response.header("content-length"));
  return version;
}

HubVersion HubClient::describe(const std::string& revision, const std::string& file, bool is_patient) const {
  for (Patience patience;;) {
    try {
      return describe_once(revision, file);
    } catch (const NetworkError& error) {
      if (!is_patient || !patience.wait_after(error, warn_)) throw;
    }
  }
}

void HubClient::download(const std::string& file, const HubVersion& version, PartialBlob& blob,
                         const HubProgress& progress) const {
  // A resumed download that fails its checksum gets a second attempt from the start, since the old part may be at
  // fault.
  for (int attempts = blob.size() > 0 ? 2 : 1; attempts > 0; --attempts) {
    receive_patiently(file, version, blob, progress);
    if (blob.commit()) return;
    blob.clear();
  }
  throw NetworkError("the download does not match its checksum {}", version.etag);
}

/// Resumes after each broken transfer, for as long as each attempt makes progress.
void HubClient::receive_patiently(const std::string& file, const HubVersion& version, PartialBlob& blob,
                                  const HubProgress& progress) const {
  if (version.size && blob.size() > *version.size) blob.clear();
  std::uint64_t furthest = blob.size();
  for (Patience patience; blob.size() != version.size;) {
    try {
      receive_rest(file, version, blob, progress);
      return;
    } catch (const NetworkError& error) {
      if (blob.size() > furthest) {
        furthest = blob.size();
        patience = {};
      } else if (!patience.wait_after(error, warn_)) {
        throw;
      }
    }
  }
}

void HubClient::receive_rest(const std::string& file, const HubVersion& version, PartialBlob& blob,
                             const HubProgress& progress) const {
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
  const HttpResponse response = request(version.commit, file, take, blob.has_checksum() ? blob.size() : 0);
  if (response.status == kRangeNotSatisfiable) throw discard(NetworkError("the rest cannot be had"));
  check_status(response);
  if (!version.size || blob.size() == *version.size) return;
  // A short body is worth resuming: a server may send only part of a range, and without a length a break looks like the
  // end.
  if (response.status != 200 || !response.headers.contains("content-length"))
    throw NetworkError("{} of {} bytes arrived", blob.size(), *version.size);
  throw discard(HubRefusal("the server sent {} of the {} bytes that it announced", blob.size(), *version.size));
}

}  // namespace planish::io
