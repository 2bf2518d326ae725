// The environment variables of the huggingface_hub package, read as it reads them.
#pragma once

#include <filesystem>
#include <string>

namespace planish::io {

struct HubSettings {
  /// Throws UserError for a value that cannot be used.
  static HubSettings from_environment();

  std::string endpoint;  ///< With no final slash.
  std::string token;
  std::string token_source;  ///< The variable or the file that gave it.
  std::filesystem::path cache;
  std::string offline_by;  ///< The variable that forbids requests, if one does.
  bool shows_progress;
  bool uses_links;
  long answer_seconds;  ///< How long the hub may take to describe a file.
  long stall_seconds;   ///< How long a download may stand still.
};

}  // namespace planish::io
