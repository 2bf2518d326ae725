#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "base/error.h"

namespace planish::formats {

/// The server could not be reached, or the transfer broke off.
class NetworkError : public UserError {
 public:
  using UserError::UserError;
};

struct HttpRequest {
  std::string url;
  std::string bearer_token;
  /// Receives the body of a 200 response in pieces, and may throw. Without it, only the headers are asked for.
  std::function<void(std::string_view)> on_body;
};

struct HttpResponse {
  long status = 0;
  std::string redirect_url;                    ///< Absolute; empty unless this is a redirect.
  std::map<std::string, std::string> headers;  ///< Names are in lower case.

  /// Empty if absent.
  std::string header(const std::string& name) const;
};

/// Makes one HTTP or HTTPS request. Redirects are left to the caller, who knows which hosts may see the token.
/// Honours the proxy variables, REQUESTS_CA_BUNDLE, CURL_CA_BUNDLE, SSL_CERT_FILE and SSL_CERT_DIR.
HttpResponse send_request(const HttpRequest& request);

}  // namespace planish::formats
