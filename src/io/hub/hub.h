#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/hub/hub_cache.h"
#include "io/hub/hub_client.h"

namespace planish::io {

/// The repository has no file of that name.
class NoSuchHubFile : public UserError {
 public:
  using UserError::UserError;
};

/// The files of one commit of a Hugging Face repository, in the cache that the huggingface_hub package shares.
///
/// The first answer decides the commit, so a branch that moves meanwhile cannot mix two versions of a model. If the hub
/// cannot be reached, the commit is the one that the cache last saw, and `warn` is told.
class HubRepository {
 public:
  /// What `find` does when it works from the cache, and the cache cannot tell whether the file exists.
  enum class IfUnknown : std::uint8_t { fail, pass_over };

  /// `repo` is "OWNER/NAME", and `revision` a branch, a tag or a commit. By default both progress and warnings go to
  /// standard error. Other settings come from the environment, through HubSettings.
  explicit HubRepository(const std::string& repo, const std::string& revision = "main", HubProgress progress = {},
                         HubWarning warn = {});

  /// Returns the local path of `file`, which is downloaded unless the cache has a sound copy.
  std::string fetch(const std::string& file);
  /// The same for a file that the repository may lack.
  std::optional<std::string> find(const std::string& file, IfUnknown if_unknown = IfUnknown::fail);

 private:
  std::string name_of(const std::string& file) const;
  std::optional<std::string> locate(const std::string& file, IfUnknown if_unknown, bool is_optional);
  std::optional<std::string> ask_hub(const std::string& file);
  std::optional<std::string> ask_cache(const std::string& file, const std::string& obstacle, IfUnknown if_unknown);
  std::optional<std::string> cached_commit() const;
  std::optional<std::string> cached(const std::string& file) const;
  bool is_cached_as_absent(const std::string& file) const;
  std::string download(const std::string& file, const HubVersion& version) const;
  void settle_on(const std::string& commit);

  std::string repo_;
  std::string revision_;
  HubSettings settings_;
  HubProgress progress_;
  HubWarning warn_;
  HubCache cache_;
  HubClient client_;
  std::optional<std::string> commit_;
  bool hub_has_failed_ = false;        ///< A file came from the cache because the endpoint would not give it.
  std::vector<std::string> unserved_;  ///< Files that got a bare 404, to be recorded once the commit is known.
};

}  // namespace planish::io
