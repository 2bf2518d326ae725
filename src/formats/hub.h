#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "base/error.h"

namespace planish::formats {

/// The repository has no file of that name.
class NoSuchHubFile : public UserError {
 public:
  using UserError::UserError;
};

/// Told the bytes that are there so far and the total, which is 0 if the server did not give one.
using HubProgress = std::function<void(std::uint64_t received, std::uint64_t total)>;
using HubWarning = std::function<void(const std::string& message)>;

/// Returns the local path of `file` on the main branch of the Hugging Face repository `repo` ("OWNER/NAME"),
/// downloading it unless the cache, which is shared with the huggingface_hub package, has the current version.
/// If the hub cannot be reached, returns the cached version and says so to `warn`.
///
/// By default both progress and warnings go to standard error. HubSettings has the environment's part.
std::string fetch_from_hub(const std::string& repo, const std::string& file, const HubProgress& progress = {},
                           const HubWarning& warn = {});

/// The same for a file that the repository may lack. If the environment says to work offline, and other files of the
/// repository are cached, this one counts as absent, with a warning: whoever cached those need not have asked for it.
std::optional<std::string> find_on_hub(const std::string& repo, const std::string& file,
                                       const HubProgress& progress = {}, const HubWarning& warn = {});

}  // namespace planish::formats
