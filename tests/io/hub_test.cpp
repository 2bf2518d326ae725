#include "io/hub/hub.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>

#include "io/loopback_server.h"

namespace planish::io {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kContents = "weights\n";
constexpr std::string_view kSha256 =
    "1b465fa6b6bcbc06a3199e3d2d8aec35d37494a712f888b6d5536684dd89d0f0";            // By sha256sum.
constexpr std::string_view kGitName = "05424f2a4c8a54450a2dcca24ca1f089332afa91";  // By git hash-object.
constexpr std::string_view kCommit = "0123456789abcdef0123456789abcdef01234567";

std::string reply(int status, std::string_view headers = "", std::string_view body = "") {
  return fmt::format("HTTP/1.1 {} -\r\nContent-Length: {}\r\n{}\r\n{}", status, body.size(), headers, body);
}

std::string file_reply(std::string_view etag, std::string_view body = kContents, std::string_view commit = kCommit) {
  return reply(200, fmt::format("X-Repo-Commit: {}\r\nETag: \"{}\"\r\n", commit, etag), body);
}

/// The reply to a request for the bytes from `first` on.
std::string part_reply(std::size_t first) {
  return reply(206, fmt::format("Content-Range: bytes {}-7/8\r\n", first), kContents.substr(first));
}

std::string cut_short(const std::string& response, std::size_t bytes) {
  return response.substr(0, response.size() - bytes);
}

/// Describes the file truly, and answers the requests for its contents with `bodies` in turn, and then with 410.
LoopbackServer::Handler in_turn(std::vector<std::string> bodies, std::string_view etag = kSha256) {
  return [bodies = std::move(bodies), etag, next = std::size_t{0}](const std::string& request) mutable {
    if (request.starts_with("HEAD")) return file_reply(etag);
    return next < bodies.size() ? bodies[next++] : reply(410);
  };
}

LoopbackServer::Handler always(const std::string& response) {
  return [response](const std::string&) { return response; };
}

std::string contents_of(const fs::path& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

bool contains(const std::string& text, std::string_view part) { return text.find(part) != std::string::npos; }

class Hub : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = fs::temp_directory_path() / "planish-hub-XXXXXX";
    home = mkdtemp(pattern.data());
    repo_folder = home / "hub/models--owner--name";
    for (const char* name :
         {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_TOKEN",
          "HF_TOKEN_PATH", "HUGGING_FACE_HUB_TOKEN", "HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_HUB_DISABLE_SYMLINKS"}) {
      set(name, "");
    }
    set("HF_HOME", home);
    set("HF_ENDPOINT", hub.url());
    set("no_proxy", "*");
    hub.answer_with(always(file_reply(kSha256)));
  }

  void TearDown() override {
    for (const auto& [name, value] : saved) value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
    fs::remove_all(home);
  }

  void set(const char* name, const std::string& value) {
    const char* old = std::getenv(name);
    saved.try_emplace(name, old ? std::optional<std::string>(old) : std::nullopt);
    setenv(name, value.c_str(), 1);
  }

  fs::path fetch(const std::string& file = "model.bin", const std::string& repo = "owner/name") {
    return open("main", repo).fetch(file);
  }

  HubRepository open(const std::string& revision = "main", const std::string& repo = "owner/name") {
    return HubRepository(repo, revision, {}, [&](const std::string& message) { warnings.push_back(message); });
  }

  /// Expects an error that mentions `part`, is not NoSuchHubFile, and leaves no contents in the cache.
  void expect_refusal(std::string_view part, const std::string& file = "model.bin",
                      const std::string& repo = "owner/name") {
    try {
      ADD_FAILURE() << "fetched " << fetch(file, repo) << ", expected: " << part;
    } catch (const Error& error) {
      EXPECT_TRUE(contains(error.what(), part)) << error.what();
      EXPECT_EQ(dynamic_cast<const NoSuchHubFile*>(&error), nullptr);
    }
    for (const auto& entry : fs::recursive_directory_iterator(home)) {
      const fs::path extension = entry.path().extension();
      EXPECT_TRUE(entry.is_directory() || extension == ".lock" || extension == ".TAG") << entry;
    }
  }

  fs::path partial(std::string_view etag = kSha256) const {
    return repo_folder / "blobs" / fmt::format("{}.incomplete", etag);
  }

  /// Starts from a cache that has only this start of the file.
  void leave_partial(std::string_view contents, std::string_view etag = kSha256) const {
    fs::remove_all(repo_folder);
    fs::create_directories(partial().parent_path());
    std::ofstream(partial(etag)) << contents;
  }

  /// Where each request for contents since the last call wanted to start.
  std::vector<int> take_starts() {
    std::vector<int> starts;
    for (const std::string& request : hub.take_requests()) {
      const std::size_t range = request.find("bytes=");
      if (request.starts_with("GET"))
        starts.push_back(range == std::string::npos ? 0 : std::stoi(request.substr(range + 6)));
    }
    return starts;
  }

  LoopbackServer hub;
  fs::path home, repo_folder;
  std::vector<std::string> warnings;
  std::map<std::string, std::optional<std::string>> saved;
};

TEST_F(Hub, LaysOutTheCacheAsHuggingFaceDoes) {
  const fs::path path = fetch("onnx/my model#1.bin");
  EXPECT_TRUE(hub.take_requests().at(0).starts_with("HEAD /owner/name/resolve/main/onnx/my%20model%231.bin "));
  EXPECT_EQ(path, repo_folder / "snapshots" / kCommit / "onnx/my model#1.bin");
  EXPECT_EQ(fs::read_symlink(path), fs::path("../../../blobs") / kSha256);
  EXPECT_EQ(contents_of(path), kContents);
  EXPECT_EQ(contents_of(repo_folder / "refs/main"), kCommit);
}

TEST_F(Hub, PrefersHfHubCacheToHfHome) {
  set("HF_HUB_CACHE", home / "elsewhere");
  EXPECT_EQ(fetch(), home / "elsewhere/models--owner--name/snapshots" / kCommit / "model.bin");
}

TEST_F(Hub, DownloadsOnceAndReportsProgress) {
  std::vector<std::pair<std::uint64_t, std::uint64_t>> reports;
  for (int i = 0; i < 2; ++i) {
    HubRepository("owner/name", "main", [&](auto done, auto total) {
      reports.emplace_back(done, total);
    }).fetch("model.bin");
  }
  EXPECT_EQ(reports, (decltype(reports){{kContents.size(), kContents.size()}}));
  EXPECT_EQ(hub.take_requests().size(), 3U);
}

TEST_F(Hub, FollowsTheBranchAndRepairsAShortenedCopy) {
  const fs::path old_path = fetch();
  fs::resize_file(old_path, 3);
  EXPECT_EQ(contents_of(fetch()), kContents);
  hub.answer_with(always(file_reply("a-mirrors-tag", "newer", std::string(40, 'f'))));
  EXPECT_EQ(contents_of(fetch()), "newer");
  EXPECT_EQ(contents_of(old_path), kContents);
}

TEST_F(Hub, ChecksBothKindsOfHash) {
  for (const std::string_view etag : {kSha256, kGitName}) {
    hub.answer_with(always(file_reply(etag, "damaged\n")));
    expect_refusal("checksum");
  }
  hub.answer_with(always(file_reply(kGitName)));
  EXPECT_EQ(contents_of(fetch()), kContents);
}

TEST_F(Hub, KeepsNothingOfATransferOfTheWrongLength) {
  for (const std::string_view etag : {kSha256, std::string_view("tag")}) {
    for (const char* body : {"few", "far too many bytes"}) {
      hub.answer_with(in_turn({reply(200, "", body)}, etag));
      expect_refusal("8 bytes");
    }
  }
}

TEST_F(Hub, GoesOnAfterEachBreak) {
  for (const std::string_view etag : {kSha256, kGitName}) {
    hub.answer_with(in_turn({cut_short(reply(200, "", kContents), 7), cut_short(part_reply(1), 6),
                             cut_short(part_reply(2), 5), reply(503, "Retry-After: 0\r\n"), cut_short(part_reply(3), 4),
                             reply(206, "Content-Range: bytes 4-5/8\r\n", kContents.substr(4, 2)), part_reply(6)},
                            etag));
    fs::remove_all(repo_folder);
    EXPECT_EQ(contents_of(fetch()), kContents);
    EXPECT_EQ(take_starts(), (std::vector{0, 1, 2, 3, 3, 4, 6}));
  }
}

TEST_F(Hub, GoesOnWhereAnEarlierCallEnded) {
  hub.answer_with(in_turn({cut_short(reply(200, "", kContents), 3)}));
  EXPECT_THROW(fetch(), UserError);
  EXPECT_EQ(contents_of(partial()), kContents.substr(0, 5));
  EXPECT_FALSE(fs::exists(repo_folder / "snapshots"));
  hub.answer_with(in_turn({part_reply(5)}));
  EXPECT_EQ(contents_of(fetch()), kContents);
  EXPECT_FALSE(fs::exists(partial()));

  leave_partial(kContents);
  hub.take_requests();
  EXPECT_EQ(contents_of(fetch()), kContents);
  EXPECT_TRUE(take_starts().empty());
}

TEST_F(Hub, StartsAgainIfTheServerDoesNotSendTheRest) {
  const std::string whole = reply(200, "", kContents);
  for (const std::vector<std::string>& bodies :
       std::vector<std::vector<std::string>>{{whole}, {part_reply(0)}, {reply(416), whole}, {part_reply(4), whole}}) {
    leave_partial(kContents.substr(0, 3));
    hub.answer_with(in_turn(bodies));
    EXPECT_EQ(contents_of(fetch()), kContents);
  }
}

TEST_F(Hub, StartsAgainAfterADamagedPartialFile) {
  const std::string whole = reply(200, "", kContents);
  for (const std::string_view etag : {kSha256, kGitName}) {
    for (const std::string damaged : {"wrong", "as long\n", "longer than the file"}) {
      leave_partial(damaged, etag);
      hub.answer_with(in_turn(damaged == "wrong" ? std::vector{part_reply(5), whole} : std::vector{whole}, etag));
      EXPECT_EQ(contents_of(fetch()), kContents);
    }
  }
}

TEST_F(Hub, JoinsNoPartsThatItCannotCheck) {
  const std::string whole = reply(200, "", kContents);
  leave_partial("wrong", "tag");
  hub.answer_with(in_turn({cut_short(whole, 3), whole}, "tag"));
  EXPECT_EQ(contents_of(fetch()), kContents);
  EXPECT_EQ(take_starts(), (std::vector{0, 0}));
}

TEST_F(Hub, DownloadsWithoutALockIfThereIsNone) {
  leave_partial("theirs");
  std::ofstream(home / "hub/.locks") << "no folder";
  EXPECT_EQ(contents_of(fetch()), kContents);
  EXPECT_EQ(contents_of(partial()), "theirs");
}

TEST_F(Hub, AsksABusyHubAgainButNotForEver) {
  hub.answer_with(always(reply(429, "Retry-After: 0\r\n")));
  expect_refusal("HTTP 429");
  EXPECT_EQ(hub.take_requests().size(), 6U);
  hub.answer_with(always(reply(429, "Retry-After: 3600\r\n")));
  expect_refusal("pause of 3600 s");
  EXPECT_EQ(hub.take_requests().size(), 1U);
  hub.answer_with(in_turn(std::vector(9, reply(500, "Retry-After: 0\r\n"))));
  expect_refusal("HTTP 500");
  EXPECT_EQ(take_starts().size(), 6U);
}

TEST_F(Hub, ShowsTheTokenOnlyToTheEndpoint) {
  set("HF_TOKEN", "made-up\n");
  LoopbackServer storage;
  storage.answer_with(always(reply(200, "", kContents)));
  hub.answer_with([url = storage.url()](const std::string& request) {
    if (contains(request, "/owner/name/")) return reply(307, "Location: /owner/renamed/resolve/main/model.bin\r\n");
    return reply(302,
                 fmt::format("Location: {}/blob\r\nX-Repo-Commit: {}\r\nX-Linked-ETag: \"{}\"\r\nX-Linked-Size: 8\r\n",
                             url, kCommit, kSha256),
                 "Found elsewhere");
  });
  EXPECT_EQ(contents_of(fetch()), kContents);
  const std::vector<std::string> at_hub = hub.take_requests();
  EXPECT_EQ(at_hub.size(), 4U);
  for (const std::string& request : at_hub) EXPECT_TRUE(contains(request, "Authorization: Bearer made-up\r\n"));
  const std::vector<std::string> at_storage = storage.take_requests();
  ASSERT_EQ(at_storage.size(), 1U);
  EXPECT_FALSE(contains(at_storage[0], "made-up"));
}

TEST_F(Hub, UsesTheTokenOfALogin) {
  std::ofstream(home / "token") << "saved\n";
  fetch();
  EXPECT_TRUE(contains(hub.take_requests().at(0), "Bearer saved\r\n"));
  set("HUGGING_FACE_HUB_TOKEN", "older");
  fetch();
  EXPECT_TRUE(contains(hub.take_requests().at(0), "Bearer older\r\n"));
  set("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1");
  fetch();
  EXPECT_FALSE(contains(hub.take_requests().at(0), "Bearer"));
}

TEST_F(Hub, ExpandsVariablesInPaths) {
  set("HOME", home);
  set("PART", "b");
  set("HF_HUB_CACHE", "~/a$PART/${PART}c/$NO_SUCH_VARIABLE/$");
  EXPECT_EQ(fetch(), home / "ab/bc/$NO_SUCH_VARIABLE/$/models--owner--name/snapshots" / kCommit / "model.bin");
}

TEST_F(Hub, CopiesIfLinksAreForbidden) {
  set("HF_HUB_DISABLE_SYMLINKS", "1");
  EXPECT_FALSE(fs::is_symlink(fetch()));
  EXPECT_EQ(contents_of(fetch()), kContents);
}

TEST_F(Hub, FallsBackOnTheCacheAndSaysSo) {
  const fs::path path = fetch();
  EXPECT_TRUE(warnings.empty());
  for (const std::string& response :
       {std::string(), reply(503), reply(401), reply(404), reply(200, "", "<p>Log in to this network")}) {
    hub.answer_with(always(response));
    EXPECT_EQ(fetch(), path);
  }
  ASSERT_EQ(warnings.size(), 5U);
  EXPECT_TRUE(contains(warnings[1], "HTTP 503") && contains(warnings[1], "cached copy")) << warnings[1];
}

TEST_F(Hub, MakesNoRequestOffline) {
  set("HF_HUB_OFFLINE", "TRUE");
  expect_refusal("HF_HUB_OFFLINE");
  set("HF_HUB_OFFLINE", "0");
  const fs::path path = fetch();
  set("HF_HUB_OFFLINE", "1");
  EXPECT_EQ(fetch(), path);
  set("HF_HUB_OFFLINE", "");
  set("TRANSFORMERS_OFFLINE", "1");
  EXPECT_EQ(fetch(), path);
  EXPECT_EQ(hub.take_requests().size(), 2U);
}

TEST_F(Hub, TakesNoFailureForAnAbsentFile) {
  using enum HubRepository::IfUnknown;
  set("HF_HUB_OFFLINE", "1");
  EXPECT_THROW(open().find("other.bin", pass_over), UserError);
  set("HF_HUB_OFFLINE", "");
  fetch();
  hub.answer_with(in_turn({}, kGitName));
  EXPECT_THROW(open().find("other.bin", pass_over), UserError);
  hub.answer_with(always(reply(403)));
  EXPECT_THROW(open().find("other.bin", pass_over), UserError);
  set("HF_HUB_OFFLINE", "1");
  EXPECT_THROW(open().find("other.bin"), UserError);
  EXPECT_EQ(open().find("other.bin", pass_over), std::nullopt);
  ASSERT_EQ(warnings.size(), 1U);
  EXPECT_TRUE(contains(warnings[0], "without hf:owner/name/other.bin")) << warnings[0];
}

TEST_F(Hub, BelievesABare404OnlyFromAnEndpointThatServesTheRest) {
  hub.answer_with(
      [](const std::string& request) { return contains(request, "absent") ? reply(404) : file_reply(kSha256); });
  HubRepository mirrored = open();
  EXPECT_EQ(mirrored.find("absent.json"), std::nullopt);
  const std::string path = mirrored.fetch("config.json");
  EXPECT_FALSE(fs::exists(repo_folder / ".no_exist"));

  hub.answer_with(always(reply(404)));
  HubRepository broken = open();
  EXPECT_EQ(broken.find("config.json"), path);
  EXPECT_EQ(broken.find("absent.json"), std::nullopt);
  EXPECT_THROW(broken.find("unknown.json"), UserError);
  set("HF_HUB_OFFLINE", "1");
  EXPECT_EQ(open().find("absent.json"), std::nullopt);
}

TEST_F(Hub, KeepsToOneCommitWhileTheBranchMoves) {
  HubRepository repository = open("refs/pr/1");
  repository.fetch("config.json");
  const std::vector<std::string> first = hub.take_requests();
  EXPECT_TRUE(first.at(0).starts_with("HEAD /owner/name/resolve/refs%2Fpr%2F1/config.json "));
  EXPECT_TRUE(contains(first.at(1), kCommit));
  const std::string newer = file_reply("tag", "newer", std::string(40, 'f'));
  hub.answer_with(
      [=](const std::string& request) { return contains(request, kCommit) ? file_reply(kGitName) : newer; });
  EXPECT_EQ(contents_of(repository.fetch("model.bin")), kContents);
  EXPECT_EQ(contents_of(repo_folder / "refs/refs/pr/1"), kCommit);
  EXPECT_FALSE(fs::exists(repo_folder / "refs/main"));
  hub.answer_with(always(newer));
  EXPECT_THROW(repository.fetch("other.bin"), UserError);

  hub.take_requests();
  EXPECT_EQ(contents_of(open(std::string(kCommit)).fetch("model.bin")), kContents);
  EXPECT_TRUE(hub.take_requests().empty());
}

TEST_F(Hub, DoesNotUseTheCacheForARevisionThatIsGone) {
  open("v1").fetch("model.bin");
  hub.answer_with(always(reply(404, "X-Error-Code: RevisionNotFound\r\n")));
  EXPECT_THROW(open("v1").find("model.bin"), UserError);
}

TEST_F(Hub, TrustsNoDamagedCopy) {
  // The SHA-256 of 2 MiB of zeros, by sha256sum.
  constexpr std::string_view kOfZeros = "5647f05ec18958947d32874eeb788fa396a05d0bab7c1b71f112ceb7e9b31eee";
  for (const auto& [etag, contents] :
       {std::pair(kGitName, std::string(kContents)), {kOfZeros, std::string(2 << 20, '\0')}}) {
    fs::remove_all(repo_folder);
    hub.answer_with(always(file_reply(etag, contents)));
    const fs::path path = fetch();
    std::fstream(path) << "bad";
    fs::last_write_time(path, fs::last_write_time(path) + std::chrono::seconds(1));
    set("HF_HUB_OFFLINE", "1");
    EXPECT_THROW(fetch(), UserError);
    set("HF_HUB_OFFLINE", "");
    EXPECT_TRUE(contents_of(fetch()) == contents);
  }
}

TEST_F(Hub, WaitsAsTheRateLimitSays) {
  hub.answer_with(always(reply(429, "RateLimit: \"api\";r=7;t=1, \"resolvers\"; r=0; t=900\r\n")));
  expect_refusal("pause of 901 s");
  hub.answer_with([is_first = true](const std::string&) mutable {
    return std::exchange(is_first, false) ? reply(429, "RateLimit: \"resolvers\";r=0;t=0\r\n") : file_reply(kSha256);
  });
  EXPECT_EQ(contents_of(fetch()), kContents);
  EXPECT_TRUE(contains(warnings.at(0), "again in 1 s")) << warnings.at(0);
}

TEST_F(Hub, TakesARedirectThatHasOnlyAnEtag) {
  LoopbackServer storage;
  const auto serve = [](const std::string& request) {
    return request.starts_with("GET") ? reply(200, "", kContents) : reply(403);
  };
  storage.answer_with(serve);
  for (const std::string& url : {storage.url(), hub.url()}) {
    fs::remove_all(repo_folder);
    hub.answer_with([=](const std::string& request) {
      if (contains(request, "/blob")) return serve(request);
      return reply(302,
                   fmt::format("Location: {}/blob\r\nX-Repo-Commit: {}\r\nETag: \"{}\"\r\n", url, kCommit, kSha256));
    });
    EXPECT_EQ(contents_of(fetch()), kContents);
  }
}

TEST_F(Hub, SaysThatATokenWasRefused) {
  set("HF_TOKEN", "made-up");
  hub.answer_with(always(reply(401, "X-Error-Message: Invalid credentials in Authorization header\r\n")));
  expect_refusal("the token from HF_TOKEN was refused");
  hub.answer_with(always(reply(403, "X-Error-Code: GatedRepo\r\n")));
  expect_refusal("ask for access");
}

TEST_F(Hub, TellsAMissingFileFromAMissingRepository) {
  for (const std::string& response : {reply(401), reply(403), reply(404, "X-Error-Code: RepoNotFound\r\n")}) {
    hub.answer_with(always(response));
    expect_refusal("HF_TOKEN");
  }
  hub.answer_with(always(file_reply(kSha256)));
  fetch();
  hub.answer_with(always(reply(404, fmt::format("X-Repo-Commit: {}\r\nX-Error-Code: EntryNotFound\r\n", kCommit))));
  EXPECT_THROW(fetch("absent.bin"), NoSuchHubFile);
  set("HF_HUB_OFFLINE", "1");
  EXPECT_THROW(fetch("absent.bin"), NoSuchHubFile);
}

TEST_F(Hub, KeepsNamesInsideTheCache) {
  for (const char* repo : {"", "name", "../name", "owner/..", "a/b/c", "a--b/c", "owner/name?x", "/name"}) {
    expect_refusal("OWNER/NAME", "model.bin", repo);
  }
  for (const char* file : {"", "..", "../x", "a/../../x", "/x", "a//b", "a/"}) expect_refusal("file's path", file);
  for (const char* revision : {"", "..", "a/../../x", "/x"}) EXPECT_THROW(open(revision), UserError);
  EXPECT_TRUE(hub.take_requests().empty());

  for (const std::string& response : {file_reply("../../x"), file_reply(kSha256, kContents, "../../x")}) {
    hub.answer_with(always(response));
    expect_refusal("not from a Hugging Face hub");
  }
}

TEST_F(Hub, GivesUpOnEndlessRedirects) {
  hub.answer_with(always(reply(302, "Location: /again\r\n")));
  expect_refusal("redirects");
}

TEST_F(Hub, ExplainsACacheThatCannotBeWritten) {
  set("HF_HUB_CACHE", "/dev/null");
  expect_refusal("HF_HUB_CACHE");
}

}  // namespace
}  // namespace planish::io
