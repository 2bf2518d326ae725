#include "base/file.h"

#include <gtest/gtest.h>

#include <fstream>

#include "base/input_log.h"
#include "scratch_folder.h"

namespace planish {
namespace {

namespace fs = std::filesystem;

std::string text_of(const Buffer& bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

void save(const std::string& path, std::string_view text) {
  AtomicFile file(path);
  file.write(text);
  file.commit();
}

TEST(AtomicFile, ChangesNothingUntilCommitted) {
  const test::ScratchFolder folder;
  save(folder / "f", "old");
  {
    AtomicFile abandoned(folder / "f");
    abandoned.write(std::string(1 << 20, 'x'));
    EXPECT_EQ(text_of(map_file(folder / "f")), "old");
  }
  EXPECT_EQ(text_of(map_file(folder / "f")), "old");
  EXPECT_EQ(folder.entry_count(), 1);
}

TEST(AtomicFile, KeepsSmallAndLargeWritesInOrder) {
  const test::ScratchFolder folder;
  AtomicFile file(folder / "f");
  std::string expected;
  for (const int size : {3, 0, 70'000, 40'000, 40'000, 1}) {
    const std::string piece(size, static_cast<char>(expected.size()));
    file.write(piece);
    expected += piece;
  }
  file.commit();
  EXPECT_TRUE(text_of(map_file(folder / "f")) == expected);
}

TEST(AtomicFile, KeepsMappingsPermissionsAndLinks) {
  const test::ScratchFolder folder;
  save(folder / "f", "old");
  fs::permissions(folder / "f", fs::perms::owner_all);
  fs::create_symlink("f", folder / "link");
  const Buffer mapped = map_file(folder / "f");
  save(folder / "link", "");
  EXPECT_EQ(text_of(mapped), "old");
  EXPECT_EQ(map_file(folder / "f").size(), 0U);
  EXPECT_EQ(fs::status(folder / "f").permissions(), fs::perms::owner_all);
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
}

TEST(File, AMappingOutlivesItsContents) {
  const test::ScratchFolder folder;
  for (const std::size_t size : {std::size_t{1}, InputFile::kSmallBytes, InputFile::kSmallBytes + 1}) {
    save(folder / "f", std::string(size, 'a'));
    const Buffer first = map_file(folder / "f");
    const Buffer second = map_file(folder / "f");
    std::ofstream(folder / "f") << "b";
    EXPECT_TRUE(text_of(first) == std::string(size, 'a') && text_of(second) == text_of(first)) << size;
    EXPECT_EQ(text_of(map_file(folder / "f")), "b");
  }
}

TEST(InputLog, SeesFilesOfTwoVersions) {
  const test::ScratchFolder folder;
  save(folder / "a", "old");
  save(folder / "b", "old");
  const InputLog inputs;
  map_file(folder / "a");
  save(folder / "a", "new");
  inputs.require_one_version();
  map_file(folder / "b");
  EXPECT_THROW(inputs.require_one_version(), FileError);
}

TEST(InputLog, IdentityIsOfWhatWasRead) {
  const test::ScratchFolder folder;
  std::vector<std::string> identities;
  std::ofstream(folder / "f") << 0;
  for (int i = 1; i < 4; ++i) {
    const InputLog inputs(InputLog::Purpose::identity);
    map_file(folder / "f");
    if (i > 1) std::ofstream(folder / "f") << i;
    identities.push_back(inputs.identity());
  }
  EXPECT_EQ(identities[0], identities[1]);
  EXPECT_NE(identities[1], identities[2]);
}

TEST(File, ErrorsNameThePath) {
  const test::ScratchFolder folder;
  EXPECT_THROW(save(folder / "", "x"), FileError);
  EXPECT_THROW(map_file(folder / ""), FileError);
  try {
    map_file(folder / "absent");
    FAIL();
  } catch (const FileError& error) {
    EXPECT_EQ(error.path(), folder / "absent");
    EXPECT_STREQ(error.reason(), "cannot open: No such file or directory");
  }
}

}  // namespace
}  // namespace planish
