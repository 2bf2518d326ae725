#include "io/hub/hub.h"

#include <algorithm>
#include <cstdio>

#include "base/file.h"
#include "base/text.h"
#include "io/progress_bar.h"

namespace planish::io {
namespace {

namespace fs = std::filesystem;

bool is_plain_name(std::string_view name) { return is_file_name(name) && std::ranges::all_of(name, is_plain_in_url); }

bool is_relative_path(const std::string& path) {
  return !path.empty() && !path.ends_with('/') && std::ranges::all_of(split(path, '/'), is_file_name);
}

/// Both names become paths in the cache, where "--" stands for the repository's slash.
std::string checked_repository(const std::string& repo, const std::string& revision) {
  const std::vector<std::string> names = split(repo, '/');
  if (names.size() != 2 || !std::ranges::all_of(names, is_plain_name) || repo.find("--") != std::string::npos) {
    throw UserError("'{}' is not a repository's name; write OWNER/NAME, as in hf:timm/resnet18.a1_in1k", repo);
  }
  if (!is_relative_path(revision))
    throw UserError("'{}' is not a revision; write a branch, a tag or a commit, as in hf:{}@main", revision, repo);
  return repo;
}

void warn_on_standard_error(const std::string& message) {
  std::fprintf(stderr, "planish: warning: %s\n", printable(message).c_str());
}

}  // namespace

HubRepository::HubRepository(const std::string& repo, const std::string& revision, HubProgress progress,
                             HubWarning warn)
    : repo_(checked_repository(repo, revision)),
      revision_(revision),
      settings_(HubSettings::from_environment()),
      progress_(std::move(progress)),
      warn_(warn ? std::move(warn) : warn_on_standard_error),
      cache_(settings_, repo),
      client_(settings_, repo, warn_) {
  if (is_hex(revision, kSha1Digits)) commit_ = revision;
}

std::string HubRepository::fetch(const std::string& file) {
  if (std::optional<std::string> path = locate(file, IfUnknown::fail, false)) return *path;
  throw NoSuchHubFile("hf:{} has no file '{}'; its files are listed at {}/{}/tree/{}{}", repo_, file,
                      settings_.endpoint, repo_, revision_,
                      file.find('@') == std::string::npos ? "" : ". A revision goes first: OWNER/NAME@REVISION/FILE");
}

std::optional<std::string> HubRepository::find(const std::string& file, IfUnknown if_unknown) {
  return locate(file, if_unknown, true);
}

std::string HubRepository::name_of(const std::string& file) const {
  return fmt::format("hf:{}{}/{}", repo_, revision_ == "main" ? "" : "@" + revision_, file);
}

std::optional<std::string> HubRepository::locate(const std::string& file, IfUnknown if_unknown, bool is_optional) try {
  if (!is_relative_path(file))
    throw UserError("'{}' is not a file's path within hf:{}; write it as in onnx/model.onnx", file, repo_);
  if (!settings_.offline_by.empty()) return ask_cache(file, settings_.offline_by + " is set", if_unknown);
  std::string obstacle;
  try {
    return ask_hub(file);
  } catch (const Bare404& refusal) {
    const std::optional<std::string> commit = cached_commit();
    // A bare 404 is how mirrors report an absent file. But if the cache has the file, a broken proxy is likelier.
    if (is_optional && !hub_has_failed_ && !(commit && fs::exists(cache_.snapshot(*commit, file)))) {
      unserved_.push_back(file);
      if (commit_) settle_on(*commit_);
      return std::nullopt;
    }
    obstacle = refusal.what();
  } catch (const HubRefusal& refusal) {
    obstacle = refusal.what();
  } catch (const NetworkError& error) {
    obstacle = fmt::format("the request to {} failed ({})", settings_.endpoint, error.what());
  }
  std::optional<std::string> path = ask_cache(file, obstacle, hub_has_failed_ ? if_unknown : IfUnknown::fail);
  if (path) warn_(fmt::format("{}; using the cached copy of {}", obstacle, name_of(file)));
  hub_has_failed_ = true;
  return path;
} catch (const fs::filesystem_error& error) {
  throw UserError("cannot use '{}' in the download cache: {}; set HF_HUB_CACHE to a folder you can write to",
                  error.path1().string(), error.code().message());
} catch (const FileError& error) {
  throw UserError("cannot download {}: {}; HF_HUB_CACHE chooses the folder", name_of(file), error.what());
}

std::optional<std::string> HubRepository::ask_hub(const std::string& file) {
  // A commit never changes, so what the cache knows of it needs no request.
  const std::string etag = commit_ ? cache_.etag_of(*commit_, file) : "";
  if (commit_ && etag.empty() && cache_.known_missing(*commit_, file)) return std::nullopt;
  std::optional<std::string> path = is_checksum(etag) ? cached(file) : std::nullopt;
  if (!path) {
    const bool can_do_without = cached(file) || is_cached_as_absent(file);
    const HubVersion version = client_.describe(commit_.value_or(revision_), file, !can_do_without);
    if (commit_ && !version.commit.empty() && version.commit != *commit_)
      throw HubRefusal("{} answers with the commit {} when asked for {}", settings_.endpoint, version.commit, *commit_);
    if (version.is_missing) {
      if (!version.commit.empty()) settle_on(version.commit);
      if (commit_) cache_.record_missing(*commit_, file);
      // A known revision stays at its commit, since moving it to a newer one would hide the files that are cached.
      if (commit_ && !cache_.commit_of(revision_)) cache_.record_commit(revision_, *commit_);
      return std::nullopt;
    }
    path = download(file, version);
    settle_on(version.commit);
  }
  cache_.record_commit(revision_, *commit_);
  return path;
}

std::optional<std::string> HubRepository::ask_cache(const std::string& file, const std::string& obstacle,
                                                    IfUnknown if_unknown) {
  const std::optional<std::string> commit = cached_commit();
  if (std::optional<std::string> path = cached(file); path || is_cached_as_absent(file)) {
    commit_ = commit;
    return path;
  }
  const std::string root = cache_.root();
  if (commit && fs::exists(cache_.snapshot(*commit, file)))
    throw UserError("cannot get {}: {}, and the copy in {} is damaged", name_of(file), obstacle, root);
  if (!commit || !fs::exists(cache_.snapshot(*commit, "")))
    throw UserError("cannot get {}: {}, and there is no copy in {}", name_of(file), obstacle, root);
  // A cache that was filled file by file has blobs, and may simply lack this file. A snapshot without blobs was copied
  // in whole, so when working offline, what it lacks is taken to be absent.
  if (if_unknown == IfUnknown::fail && (settings_.offline_by.empty() || fs::exists(cache_.blob("")))) {
    throw UserError(
        "cannot get {}: {}, and {} has neither a copy nor a record that the file is absent; load the model once with "
        "the hub in reach, or name the folder {}",
        name_of(file), obstacle, root, cache_.snapshot(*commit, "").string());
  }
  warn_(fmt::format("{}; going on without {}, which is not in the cache", obstacle, name_of(file)));
  commit_ = commit;
  return std::nullopt;
}

std::optional<std::string> HubRepository::cached_commit() const {
  return commit_ ? commit_ : cache_.commit_of(revision_);
}

std::optional<std::string> HubRepository::cached(const std::string& file) const {
  const std::optional<std::string> commit = cached_commit();
  if (!commit || !cache_.is_sound(cache_.snapshot(*commit, file), cache_.etag_of(*commit, file))) return std::nullopt;
  return cache_.snapshot(*commit, file);
}

bool HubRepository::is_cached_as_absent(const std::string& file) const {
  const std::optional<std::string> commit = cached_commit();
  return commit && (cache_.known_missing(*commit, file) || cache_.was_not_served(*commit, file));
}

std::string HubRepository::download(const std::string& file, const HubVersion& version) const {
  const auto is_complete = [&](const fs::path& path) {
    return fs::is_regular_file(path) && (!version.size || fs::file_size(path) == *version.size) &&
           cache_.is_sound(path, version.etag);
  };
  const fs::path path = cache_.snapshot(version.commit, file);
  if (is_complete(path)) return path;
  ProgressBar bar("downloading " + printable(file));
  const HubProgress progress = progress_ ? progress_ : [&](std::uint64_t done, std::uint64_t total) {
    if (settings_.shows_progress) bar.show_bytes(done, total);
  };
  cache_.create();
  const BlobLock lock(cache_, version.etag, [&] { progress(0, version.size.value_or(0)); });
  if (is_complete(path)) return path;
  if (const fs::path blob = cache_.blob(version.etag); !is_complete(blob)) {
    PartialBlob partial(blob, lock.is_held());
    client_.download(file, version, partial, progress);
    cache_.record_sound(blob, version.etag);
  }
  cache_.link(version.commit, file, version.etag);
  return path;
}

void HubRepository::settle_on(const std::string& commit) {
  for (const std::string& file : std::exchange(unserved_, {})) cache_.record_not_served(commit, file);
  commit_ = commit;
}

}  // namespace planish::io
