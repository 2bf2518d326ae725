#include "formats/hub.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>

#include "formats/loopback_server.h"

namespace planish::formats {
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
    for (const char* name : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN", "HF_TOKEN_PATH"}) {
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
    return fetch_from_hub(repo, file, {}, [&](const std::string& message) { warnings.push_back(message); });
  }

  /// Expects an error that mentions `part`, is not NoSuchHubFile, and leaves no file in the cache.
  void expect_refusal(std::string_view part, const std::string& file = "model.bin",
                      const std::string& repo = "owner/name") {
    try {
      ADD_FAILURE() << "fetched " << fetch(file, repo) << ", expected: " << part;
    } catch (const UserError& error) {
      EXPECT_TRUE(contains(error.what(), part)) << error.what();
      EXPECT_EQ(dynamic_cast<const NoSuchHubFile*>(&error), nullptr);
    }
    for (const auto& entry : fs::recursive_directory_iterator(home)) EXPECT_TRUE(entry.is_directory()) << entry;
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
    fetch_from_hub("owner/name", "model.bin", [&](auto done, auto total) { reports.emplace_back(done, total); });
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
  const std::string whole = file_reply("tag");
  for (const std::string& body :
       {whole.substr(0, whole.size() - 2), file_reply("tag", "few"), file_reply("tag", "far too many bytes")}) {
    hub.answer_with([=](const std::string& request) { return request.starts_with("HEAD") ? whole : body; });
    expect_refusal("bytes");
  }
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
}

TEST_F(Hub, FallsBackOnTheCacheAndSaysSo) {
  const fs::path path = fetch();
  EXPECT_TRUE(warnings.empty());
  for (const std::string& response : {std::string(), reply(503), reply(200, "", "<p>Log in to this network")}) {
    hub.answer_with(always(response));
    EXPECT_EQ(fetch(), path);
  }
  ASSERT_EQ(warnings.size(), 3U);
  EXPECT_TRUE(contains(warnings[1], "HTTP 503") && contains(warnings[1], "cached copy")) << warnings[1];
}

TEST_F(Hub, MakesNoRequestOffline) {
  set("HF_HUB_OFFLINE", "TRUE");
  expect_refusal("HF_HUB_OFFLINE");
  set("HF_HUB_OFFLINE", "0");
  const fs::path path = fetch();
  set("HF_HUB_OFFLINE", "1");
  EXPECT_EQ(fetch(), path);
  EXPECT_EQ(hub.take_requests().size(), 2U);
}

TEST_F(Hub, TellsAMissingFileFromAMissingRepository) {
  for (const std::string& response : {reply(401), reply(403), reply(404, "X-Error-Code: RepoNotFound\r\n")}) {
    hub.answer_with(always(response));
    expect_refusal("HF_TOKEN");
  }
  hub.answer_with(always(file_reply(kSha256)));
  fetch();
  hub.answer_with(always(reply(404, fmt::format("X-Repo-Commit: {}\r\n", kCommit))));
  EXPECT_THROW(fetch("absent.bin"), NoSuchHubFile);
  set("HF_HUB_OFFLINE", "1");
  EXPECT_THROW(fetch("absent.bin"), NoSuchHubFile);
}

TEST_F(Hub, KeepsNamesInsideTheCache) {
  for (const char* repo : {"", "name", "../name", "owner/..", "a/b/c", "a--b/c", "owner/name?x", "/name"}) {
    expect_refusal("OWNER/NAME", "model.bin", repo);
  }
  for (const char* file : {"", "..", "../x", "a/../../x", "/x", "a//b", "a/"}) expect_refusal("file's path", file);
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
}  // namespace planish::formats
