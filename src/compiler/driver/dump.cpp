#include "compiler/driver/dump.h"

#include <filesystem>
#include <fstream>

#include "base/environment.h"
#include "base/input_log.h"
#include "base/random.h"

namespace planish::compiler {
namespace {

/// The folder's list of what was dumped there, by which a user's own kernels.cu is told from ours.
constexpr std::string_view kDumpList = ".planish-dumps";

std::string text_of_file(const std::string& path) {
  std::error_code absent;
  if (!std::filesystem::is_regular_file(path, absent)) return {};
  const Buffer bytes = InputFile(path).drain();
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace

void dump(const std::string& name, const std::function<std::string()>& contents) {
  const std::string folder = environment("PLANISH_DUMP");
  if (folder.empty()) return;
  std::error_code reported_by_the_file;
  std::filesystem::create_directories(folder, reported_by_the_file);
  const std::string path = fmt::format("{}/{}", folder, name);
  const std::string list = fmt::format("{}/{}", folder, kDumpList);
  const auto line_for = [&](const std::string& text) { return fmt::format("{:016x} {}\n", stable_hash(text), name); };
  const std::string old = text_of_file(path);
  const std::string listed = text_of_file(list);
  if (!old.empty() && listed.find(line_for(old)) == std::string::npos) {
    throw OverwriteError(
        "{} would be overwritten, but Planish did not write it; move it, or set PLANISH_DUMP to another folder", path);
  }
  AtomicFile file(path, AtomicFile::Durability::unsynced);
  const std::string text = contents();
  file.write(text);
  if (const std::string line = line_for(text); listed.find(line) == std::string::npos)
    std::ofstream(list, std::ios::app) << line;
  file.commit();
}

}  // namespace planish::compiler
