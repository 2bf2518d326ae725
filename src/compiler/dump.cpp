#include "compiler/dump.h"

#include <filesystem>

#include "base/file.h"

namespace planish::compiler {

void dump(const std::string& name, const std::function<std::string()>& contents) {
  const char* folder = std::getenv("PLANISH_DUMP");
  if (!folder || !*folder) return;
  std::error_code reported_by_the_file;
  std::filesystem::create_directories(folder, reported_by_the_file);
  AtomicFile file(fmt::format("{}/{}", folder, name));
  file.write(contents());
  file.commit();
}

}  // namespace planish::compiler
