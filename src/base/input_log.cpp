#include "base/input_log.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/text.h"

namespace planish {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse_to_replace(const std::string& output, const std::string& input) {
  std::error_code unresolved;
  const bool is_plain = fs::absolute(output, unresolved).lexically_normal() == fs::path(input).lexically_normal();
  throw OverwriteError("{} is an input too{}, and would be overwritten; give the output a path of its own", output,
                       is_plain ? "" : fmt::format(", as {}", input));
}

/// Returns whether `file` is this input, as it was opened or as it is now. An inode's number alone cannot tell, since a
/// new file may have taken over that of a deleted input.
bool is_or_was(const OpenedFile& input, const FileStamp& file) {
  if (input.stamp.is_same_version(file)) return true;
  const std::optional<FileStamp> now = FileStamp::of(input.path);
  return now && now->is_same_file(file);
}

std::string claimed(const std::string& path) {
  InputLog::claim(path);
  return path;
}

}  // namespace

thread_local InputLog::Record* InputLog::innermost_ = nullptr;

InputLog::InputLog(Purpose purpose) : record_{.purpose = purpose, .outer = innermost_} { innermost_ = &record_; }

InputLog::InputLog(std::vector<OpenedFile> earlier) : InputLog() { record_.inputs = std::move(earlier); }

InputLog::~InputLog() { innermost_ = record_.outer; }

void InputLog::note(const InputFile& file) {
  if (innermost_ == nullptr || file.is_scratch()) return;
  const FileStamp& stamp = file.stamp();
  std::error_code unresolved;
  const std::string path = fs::absolute(file.path(), unresolved);
  for (Record* record = innermost_; record != nullptr; record = record->outer) {
    if (!S_ISREG(stamp.mode)) {
      record->has_pipe = true;
      continue;
    }
    if (record->purpose == Purpose::identity) stamp.wait_until_distinct();
    record->inputs.push_back({path, stamp});
    for (const OpenedFile& output : record->outputs) {
      if (output.stamp.is_same_version(stamp)) refuse_to_replace(output.path, path);
    }
  }
}

void InputLog::foresee(const std::string& path) {
  std::error_code absent;
  if (fs::is_regular_file(path, absent)) note(InputFile(path));
}

void InputLog::claim(const std::string& path) {
  const std::optional<FileStamp> stamp = innermost_ ? FileStamp::of(path) : std::nullopt;
  if (!stamp) return;
  for (Record* record = innermost_; record != nullptr; record = record->outer) {
    for (const OpenedFile& input : record->inputs) {
      if (is_or_was(input, *stamp)) refuse_to_replace(path, input.path);
    }
    record->outputs.push_back({path, *stamp});
  }
}

bool InputLog::has_input(const std::string& path) {
  const std::optional<FileStamp> stamp = FileStamp::of(path);
  for (const Record* record = innermost_; stamp && record != nullptr; record = record->outer) {
    if (std::ranges::any_of(record->inputs, [&](const OpenedFile& input) { return is_or_was(input, *stamp); }))
      return true;
  }
  return false;
}

void InputLog::require_one_version() const {
  // A model in a single file is consistent, even if another file has since replaced it.
  const auto is_first = [&](const OpenedFile& file) { return file.stamp.is_same_version(files().front().stamp); };
  if (std::ranges::all_of(files(), is_first)) return;
  for (const auto& [path, stamp] : files()) {
    const std::optional<FileStamp> now = FileStamp::of(path);
    if (!now || !now->is_same_version(stamp)) throw FileError::changed(path);
  }
}

std::string InputLog::identity() const {
  std::set<std::string> lines;
  for (const auto& [path, stamp] : files()) {
    lines.insert(fmt::format("{} {} {} {} {} {}", fs::path(path).filename().string(), stamp.device, stamp.inode,
                             stamp.size, stamp.modified_ns, stamp.changed_ns));
  }
  return record_.has_pipe ? "" : join(lines, "\n");
}

OutputFile::OutputFile(const std::string& path) : AtomicFile(claimed(path)) {}

bool name_one_file(const std::string& a, const std::string& b) {
  const auto exist_as_one = [](const fs::path& x, const fs::path& y) {
    const std::optional<FileStamp> first = FileStamp::of(x);
    const std::optional<FileStamp> second = FileStamp::of(y);
    return first && second && first->is_same_file(*second);
  };
  const fs::path x = follow_links(a);
  const fs::path y = follow_links(b);
  return exist_as_one(a, b) ||
         (x.filename() == y.filename() && exist_as_one(x.parent_path() / ".", y.parent_path() / "."));
}

}  // namespace planish
