#include "base/temporary_files.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

#include <array>
#include <filesystem>
#include <future>

#include "base/file.h"
#include "base/fork.h"

namespace planish {
namespace {

constexpr int kPipeBytes = 1 << 20;

FileDescriptor make_unnamed_file() {
  return FileDescriptor(
      ::open(temporary_root().c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0666 | TemporaryFiles::kModeMark));
}

/// Copies until `finished` is signalled and the pipe is empty. Waiting for the pipe to close would not do, since a
/// forked child may keep it open. After a failed write it keeps reading, so that the producer never sees an error.
void copy_from_pipe(const FileDescriptor& pipe, const FileDescriptor& finished, AtomicFile& file) {
  std::exception_ptr failure;
  std::string piece(kPipeBytes / 8, '\0');
  for (std::array<pollfd, 2> waits{{{pipe.get(), POLLIN}, {finished.get(), POLLIN}}}; waits[1].revents == 0;) {
    ::poll(waits.data(), waits.size(), -1);
    for (ssize_t count = 0; (count = ::read(pipe.get(), piece.data(), piece.size())) > 0;) {
      try {
        if (!failure) file.write(std::string_view(piece.data(), count));
      } catch (...) {
        failure = std::current_exception();
      }
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace

TemporaryFiles::TemporaryFiles() {
  std::error_code no_proc;
  descriptors_ = std::filesystem::canonical("/proc/self/fd", no_proc);
  const FileDescriptor trial = no_proc ? FileDescriptor() : make_unnamed_file();
  if (!trial || ::access(path_of(trial).c_str(), R_OK | W_OK) != 0) folder_.emplace();
}

std::string TemporaryFiles::path(const std::string& name) {
  if (folder_) return folder_->path(name);
  FileDescriptor& file = unnamed_[name];
  if (!file) file = make_unnamed_file();
  if (!file) throw FileError(temporary_root(), "create a temporary file (TMPDIR chooses where)", errno);
  return path_of(file);
}

std::string TemporaryFiles::write(const std::string& name, std::string_view contents) {
  AtomicFile file(path(name), AtomicFile::Durability::unsynced);
  file.write(contents);
  file.commit();
  return path(name);
}

std::pair<FileDescriptor, std::string> TemporaryFiles::make_pipe() {
  if (folder_) {
    const std::string named = folder_->path("pipe");
    ::mkfifo(named.c_str(), S_IRUSR | S_IWUSR);
    return {FileDescriptor(::open(named.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)), named};
  }
  std::array ends{-1, -1};
  if (::pipe2(ends.data(), O_CLOEXEC) == 0) ::close(ends[1]);
  FileDescriptor reader(ends[0]);
  std::string through_proc = path_of(reader);
  return {std::move(reader), std::move(through_proc)};
}

std::string TemporaryFiles::receive(const std::string& name, const std::function<void(const std::string&)>& produce) {
  const ForkDelay delay;
  AtomicFile file(path(name), AtomicFile::Durability::unsynced);
  const auto [reader, pipe] = make_pipe();
  // We hold the writing end open too, since `poll` returns at once on a pipe without a writer.
  const FileDescriptor writer(reader ? ::open(pipe.c_str(), O_WRONLY | O_CLOEXEC) : -1);
  const FileDescriptor finished(writer ? ::eventfd(0, EFD_CLOEXEC) : -1);
  if (!finished) throw FileError(temporary_root(), "make a pipe", errno);
  ::fcntl(reader.get(), F_SETFL, O_NONBLOCK);
  ::fcntl(reader.get(), F_SETPIPE_SZ, kPipeBytes);
  std::future<void> produced = std::async(std::launch::async, [&, &to = pipe] {
    const auto signal = [](const FileDescriptor* event) { ::eventfd_write(event->get(), 1); };
    const std::unique_ptr<const FileDescriptor, decltype(signal)> at_end(&finished);
    produce(to);
  });
  copy_from_pipe(reader, finished, file);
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
