#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "base/error.h"

namespace planish::io {

/// The server could not be reached, or the transfer broke off.
class NetworkError : public UserError {
 public:
  using UserError::UserError;
};

/// Receives the body of a successful response in pieces, each with its offset in the whole file. It may throw.
using HttpBodyReader = std::function<void(std::uint64_t offset, std::string_view piece)>;

struct HttpRequest {
  std::string url;
  std::string bearer_token;
  long stall_seconds;  ///< How long nothing may arrive.
  /// Without this, the request is a HEAD.
  HttpBodyReader on_body;
  std::uint64_t first_byte = 0;  ///< Where to resume. The server may start at 0 anyway.
};

struct HttpResponse {
  long status = 0;
  std::string redirect_url;                    ///< Absolute; empty unless this is a redirect.
  std::map<std::string, std::string> headers;  ///< Names are in lower case.

  bool is_success() const { return status == 200 || status == 206; }
  /// Empty if absent.
  std::string header(const std::string& name) const;
};

/// Makes one HTTP or HTTPS request. Redirects are left to the caller, who knows which hosts may see the token.
/// Honours the proxy variables, REQUESTS_CA_BUNDLE, CURL_CA_BUNDLE, SSL_CERT_FILE and SSL_CERT_DIR.
HttpResponse send_request(const HttpRequest& request);

}  // namespace planish::io
