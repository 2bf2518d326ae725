#include "io/hub/http.h"

#include <curl/curl.h>
#include <dlfcn.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <exception>
#include <memory>
#include <optional>

#include "base/text.h"

namespace planish::io {
namespace {

constexpr long kPartialContent = 206;
constexpr long kConnectSeconds = 15;

void* curl_symbol(const char* name) {
  static void* const library = dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL);
  void* symbol = library ? dlsym(library, name) : nullptr;
  if (!symbol) throw NetworkError("libcurl.so.4 cannot be loaded; install the package libcurl4");
  return symbol;
}

// Linking libcurl and its thirty libraries would add 5 ms to every start, so it is loaded on first use.
#define LAZY(function) reinterpret_cast<decltype(&(function))>(curl_symbol(#function))

class Transfer {
 public:
  explicit Transfer(const HttpRequest& request) : request_(request) {
    if (!handle_) throw NetworkError("libcurl failed to start");
    set(CURLOPT_ERRORBUFFER, reason_);
    set(CURLOPT_URL, request.url.c_str());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_USERAGENT, "planish");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_NOBODY, request.on_body ? 0L : 1L);
    set(CURLOPT_CONNECTTIMEOUT, std::min(kConnectSeconds, request.stall_seconds));
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, request.stall_seconds);
    if (request.first_byte > 0) set(CURLOPT_RANGE, fmt::format("{}-", request.first_byte).c_str());
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    set(CURLOPT_HEADERFUNCTION, &callback<&Transfer::take_header>);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, &callback<&Transfer::take_body>);
    set(CURLOPT_WRITEDATA, this);
    if (!request.bearer_token.empty()) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, request.bearer_token.c_str());
    }
    // The curl command reads these variables, but the library does not. The last one that is set wins.
    set_from_environment(CURLOPT_CAPATH, "SSL_CERT_DIR");
    for (const char* name : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
      set_from_environment(CURLOPT_CAINFO, name);
    }
  }

  HttpResponse perform() {
    const CURLcode outcome = LAZY(curl_easy_perform)(handle_.get());
    if (thrown_) std::rethrow_exception(thrown_);
    if (outcome != CURLE_OK) throw NetworkError("{}", reason_[0] ? reason_ : LAZY(curl_easy_strerror)(outcome));
    response_.status = get<long>(CURLINFO_RESPONSE_CODE);
    if (const char* url = get<const char*>(CURLINFO_REDIRECT_URL)) response_.redirect_url = url;
    return std::move(response_);
  }

 private:
  template <class T>
  void set(CURLoption option, T value) {
    const CURLcode outcome = LAZY(curl_easy_setopt)(handle_.get(), option, value);
    if (outcome != CURLE_OK) throw NetworkError("libcurl refused an option: {}", LAZY(curl_easy_strerror)(outcome));
  }

  void set_from_environment(CURLoption option, const char* name) {
    if (const char* value = std::getenv(name); value && *value) set(option, value);
  }

  template <class T>
  T get(CURLINFO what) const {
    T value{};
    get_info_(handle_.get(), what, &value);
    return value;
  }

  /// Exceptions must not unwind through libcurl, so they wait until it returns.
  template <auto kMethod>
  static std::size_t callback(char* data, std::size_t size, std::size_t count, void* context) {
    auto* self = static_cast<Transfer*>(context);
    try {
      (self->*kMethod)(std::string_view(data, size * count));
      return size * count;
    } catch (...) {
      self->thrown_ = std::current_exception();
      return 0;
    }
  }

  void take_header(std::string_view line) {
    const std::size_t colon = line.find(':');
    if (colon == std::string_view::npos) return;
    std::string_view value = line.substr(colon + 1, line.find_last_not_of(" \t\r\n") - colon);
    value.remove_prefix(std::min(value.find_first_not_of(" \t"), value.size()));
    response_.headers[lower_case(line.substr(0, colon))] = value;
  }

  void take_body(std::string_view piece) {
    response_.status = get<long>(CURLINFO_RESPONSE_CODE);
    if (!request_.on_body || !response_.is_success() || piece.empty()) return;
    if (!offset_) offset_ = response_.status == kPartialContent ? start_of_range() : 0;
    request_.on_body(*offset_, piece);
    *offset_ += piece.size();
  }

  std::uint64_t start_of_range() const {
    constexpr std::string_view kUnit = "bytes ";
    const std::string range = response_.header("content-range");
    std::uint64_t start = 0;
    if (range.starts_with(kUnit) &&
        std::from_chars(range.data() + kUnit.size(), range.data() + range.size(), start).ec == std::errc())
      return start;
    throw NetworkError("the server sent a part of the file, and did not say which");
  }

  const HttpRequest& request_;
  HttpResponse response_;
  std::optional<std::uint64_t> offset_;
  std::exception_ptr thrown_;
  char reason_[CURL_ERROR_SIZE] = {};
  decltype(&curl_easy_getinfo) get_info_ = LAZY(curl_easy_getinfo);
  std::unique_ptr<CURL, void (*)(CURL*)> handle_{LAZY(curl_easy_init)(), LAZY(curl_easy_cleanup)};
};

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string() : found->second;
}

HttpResponse send_request(const HttpRequest& request) { return Transfer(request).perform(); }

}  // namespace planish::io
