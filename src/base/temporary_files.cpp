#include "base/temporary_files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <filesystem>
#include <future>

#include "base/file.h"
#include "base/fork.h"

namespace planish {
namespace {

constexpr int kPipeBytes = 1 << 20;

Descriptor make_unnamed_file() {
  return Descriptor(::open(temporary_root().c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0666));
}

/// Reads to the end even after a failure, so that the writer never meets one.
void copy_from_pipe(const Descriptor& pipe, AtomicFile& file) {
  std::exception_ptr failure;
  std::string piece(kPipeBytes / 8, '\0');
  for (ssize_t count = 0; (count = ::read(pipe.get(), piece.data(), piece.size())) != 0;) {
    if (count < 0 || failure) continue;
    try {
      file.write(std::string_view(piece.data(), count));
    } catch (...) {
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace

TemporaryFiles::TemporaryFiles() {
  std::error_code no_proc;
  descriptors_ = std::filesystem::canonical("/proc/self/fd", no_proc);
  const Descriptor trial = no_proc ? Descriptor() : make_unnamed_file();
  if (!trial || ::access(path_of(trial).c_str(), R_OK | W_OK) != 0) folder_.emplace();
}

std::string TemporaryFiles::path(const std::string& name) {
  if (folder_) return folder_->path(name);
  Descriptor& file = unnamed_[name];
  if (!file) file = make_unnamed_file();
  if (!file) throw FileError(temporary_root(), "create a temporary file (TMPDIR chooses where)", errno);
  return path_of(file);
}

std::string TemporaryFiles::write(const std::string& name, std::string_view contents) {
  AtomicFile file(path(name));
  file.write(contents);
  file.commit();
  return path(name);
}

std::pair<Descriptor, std::string> TemporaryFiles::make_pipe() {
  if (folder_) {
    const std::string named = folder_->path("pipe");
    ::mkfifo(named.c_str(), S_IRUSR | S_IWUSR);
    return {Descriptor(::open(named.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)), named};
  }
  std::array ends{-1, -1};
  if (::pipe2(ends.data(), O_CLOEXEC) == 0) ::close(ends[1]);
  Descriptor reader(ends[0]);
  std::string through_proc = path_of(reader);
  return {std::move(reader), std::move(through_proc)};
}

std::string TemporaryFiles::receive(const std::string& name, const std::function<void(const std::string&)>& produce) {
  const ForkDelay delay;  // A child would hold the pipe open.
  AtomicFile file(path(name));
  const auto [reader, pipe] = make_pipe();
  // The copy ends when this is closed, whether or not `produce` ever opens the pipe.
  Descriptor writer(reader ? ::open(pipe.c_str(), O_WRONLY | O_CLOEXEC) : -1);
  if (!writer) throw FileError(temporary_root(), "make a pipe", errno);
  ::fcntl(reader.get(), F_SETFL, 0);
  ::fcntl(reader.get(), F_SETPIPE_SZ, kPipeBytes);
  std::future<void> produced = std::async(std::launch::async, [&, &to = pipe] {
    const Descriptor until_done = std::move(writer);
    produce(to);
  });
  copy_from_pipe(reader, file);
  produced.get();
  file.commit();
  return path(name);
}

void TemporaryFiles::keep_only(const std::set<std::string>& paths) {
  std::erase_if(unnamed_, [&](const auto& file) { return !paths.contains(path_of(file.second)); });
  if (!folder_) return;
  for (const auto& entry : std::filesystem::directory_iterator(folder_->path(""))) {
    if (!paths.contains(entry.path())) ::unlink(entry.path().c_str());
  }
}

}  // namespace planish
