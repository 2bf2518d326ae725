#include "api/array/loaded_files.h"

#include <deque>

#include "base/fork.h"

namespace planish::lazy {
namespace {

BriefMutex loaded_files_mutex;
auto* const kLoadedFiles = new std::deque<OpenedFile>;  // Never destroyed, since threads may outlive the statics.

}  // namespace

void remember_loaded(const std::vector<OpenedFile>& files) {
  constexpr std::size_t kMostFiles = 1024;
  const std::scoped_lock lock(loaded_files_mutex);
  for (const OpenedFile& file : files) {
    std::erase_if(*kLoadedFiles, [&](const OpenedFile& earlier) { return earlier.stamp.is_same_file(file.stamp); });
    kLoadedFiles->push_back(file);
    if (kLoadedFiles->size() > kMostFiles) kLoadedFiles->pop_front();
  }
}

std::vector<OpenedFile> loaded_files() {
  std::unique_lock lock(loaded_files_mutex);
  std::vector<OpenedFile> files(kLoadedFiles->begin(), kLoadedFiles->end());
  lock.unlock();
  std::erase_if(files, [](const OpenedFile& file) {
    const std::optional<FileStamp> now = FileStamp::of(file.path);
    return !now || !now->is_same_version(file.stamp);
  });
  return files;
}

}  // namespace planish::lazy
