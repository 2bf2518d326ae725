// The requests to a Hugging Face hub, and what its answers mean.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "io/hub/http.h"
#include "io/hub/hub_blob.h"
#include "io/hub/hub_settings.h"

namespace planish::io {

/// Told the bytes that are there so far and the total, which is 0 if the server did not give one.
using HubProgress = std::function<void(std::uint64_t received, std::uint64_t total)>;
using HubWarning = std::function<void(const std::string& message)>;

/// The endpoint answers, but not with the file, and asking again would not help.
class HubRefusal : public UserError {
 public:
  using UserError::UserError;
};

/// A 404 without the hub's X-Error-Code header, as mirrors and proxies send.
class Bare404 : public HubRefusal {
 public:
  using HubRefusal::HubRefusal;
};

/// What the hub says about a file at one revision.
struct HubVersion {
  std::string commit;  ///< May be empty if the file is missing.
  std::string etag;
  std::optional<std::uint64_t> size;
  bool is_missing = false;
};

/// Each call throws NetworkError or HubRefusal where a cached copy could serve instead.
class HubClient {
 public:
  HubClient(HubSettings settings, std::string repo, HubWarning warn)
      : settings_(std::move(settings)), repo_(std::move(repo)), warn_(std::move(warn)) {}

  /// Tries again after a failure only if `is_patient`. Throws a plain UserError if the revision does not exist.
  HubVersion describe(const std::string& revision, const std::string& file, bool is_patient) const;
  /// Completes `blob` and commits it.
  void download(const std::string& file, const HubVersion& version, PartialBlob& blob,
                const HubProgress& progress) const;

 private:
  HttpResponse request(const std::string& revision, const std::string& file, const HttpBodyReader& on_body = {},
                       std::uint64_t first_byte = 0) const;
  void check_status(const HttpResponse& response) const;
  HubVersion describe_once(const std::string& revision, const std::string& file) const;
  void receive_patiently(const std::string& file, const HubVersion& version, PartialBlob& blob,
                         const HubProgress& progress) const;
  void receive_rest(const std::string& file, const HubVersion& version, PartialBlob& blob,
                    const HubProgress& progress) const;

  HubSettings settings_;
  std::string repo_;
  HubWarning warn_;
};

/// True for a character that a URL holds without escaping.
bool is_plain_in_url(char c);
/// True if `name` is a single step of a path, and so cannot leave its folder.
bool is_file_name(std::string_view name);

}  // namespace planish::io
