#include "base/temporary_files.h"

#include <fcntl.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "base/file.h"

namespace planish {
namespace {

TEST(TemporaryFiles, ReceivesMoreThanAPipeHolds) {
  TemporaryFiles files;
  const std::string sent(3'000'001, 'x');
  const Buffer received = map_file(files.receive("a", [&](const std::string& pipe) { std::ofstream(pipe) << sent; }));
  EXPECT_TRUE(std::ranges::equal(received.bytes(), std::as_bytes(std::span(sent))));
}

TEST(TemporaryFiles, DoesNotWaitForWhoeverElseHasThePipeOpen) {
  TemporaryFiles files;
  FileDescriptor inherited;
  const std::string path = files.receive("file", [&](const std::string& pipe) {
    inherited = FileDescriptor(::open(pipe.c_str(), O_WRONLY | O_CLOEXEC));
    EXPECT_EQ(::write(inherited.get(), "abc", 3), 3);
  });
  EXPECT_EQ(map_file(path).size(), 3U);
}

TEST(TemporaryFiles, SurvivesAProducerThatWritesNothing) {
  TemporaryFiles files;
  EXPECT_THROW(files.receive("a", [](const std::string&) { throw UserError("no"); }), UserError);
  EXPECT_EQ(map_file(files.receive("b", [](const std::string&) {})).size(), 0U);
}

TEST(TemporaryFiles, KeepsOnlyWhatIsAskedFor) {
  TemporaryFiles files;
  const std::string kept = files.write("kept", "12");
  const std::string dropped = files.write("dropped", "345");
  files.keep_only({kept});
  EXPECT_EQ(std::filesystem::file_size(kept), 2U);
  EXPECT_FALSE(std::filesystem::exists(dropped));
}

}  // namespace
}  // namespace planish
