#include "base/kept_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <list>
#include <mutex>
#include <tuple>
#include <vector>

#include "base/file.h"
#include "base/lease.h"
#include "base/temporary_folder.h"

namespace planish {
namespace {

struct MappedView {
  std::byte* address;
  std::uint64_t offset;
  std::size_t size;
};

struct KeptFile {
  enum class State : std::uint8_t { leased, copied, lost };

  std::string path;
  FileStamp stamp;
  State state;
  FileDescriptor descriptor;                    ///< The leased file, or the copy that has replaced it.
  FileDescriptor for_child = FileDescriptor();  ///< A second lease, during `fork`.
  std::list<MappedView> views;                  ///< The first view maps the whole file.
  std::weak_ptr<const void> owner;
};

/// The files that are kept. Each of our shared libraries has its own list, of the files that it opened.
struct KeptFiles {
  std::mutex mutex;  ///< Guards the rest. Its holder never opens a file that might be leased for writing.
  std::list<KeptFile> files;
  std::optional<LeaseWatcher> watcher;
  std::atomic<int> lost = 0;
};

KeptFiles& kept_files() {
  static auto* const kFiles = new KeptFiles;  // Never destroyed, since mappings may outlive the statics.
  return *kFiles;
}

bool is_leased(const KeptFile& file) { return file.state == KeptFile::State::leased; }

/// Returns whether we have used our half of the descriptors. The kernel hands out the lowest free number, so the newest
/// descriptor tells how many are open.
bool is_short_of_descriptors(int newest) {
  rlimit limit{};
  return ::getrlimit(RLIMIT_NOFILE, &limit) == 0 && static_cast<rlim_t>(newest) > limit.rlim_cur / 2;
}

FileDescriptor private_copy(int descriptor, const FileStamp& stamp, const std::string& path) {
  constexpr std::string_view kAction = "make a private copy (a very large one goes to TMPDIR)";
  const auto memory = static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES)) * ::sysconf(_SC_PAGESIZE);
  FileDescriptor copy(stamp.size > memory / 4 ? ::open(temporary_root().c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)
                                              : -1);
  if (!copy) copy = FileDescriptor(::memfd_create("planish", MFD_CLOEXEC));
  if (!copy) throw FileError(path, kAction, errno);
  std::vector<std::byte> buffer(std::size_t{256} << 10);
  for (std::uint64_t offset = 0; offset < stamp.size; offset += buffer.size()) {
    const auto piece = std::span(buffer).first(std::min<std::uint64_t>(buffer.size(), stamp.size - offset));
    read_all(descriptor, offset, piece, path);
    write_all(copy.get(), piece, path, kAction);
  }
  const std::optional<FileStamp> now = FileStamp::of(descriptor);
  if (!now || !now->is_same_version(stamp)) throw FileError::changed(path);
  return copy;
}

/// Maps `file` over the view. The kernel swaps the pages in one step, so other threads may go on reading.
bool show(const MappedView& view, const FileDescriptor& file) {
  return ::mmap(view.address, view.size, PROT_READ, MAP_SHARED | MAP_FIXED, file.get(),
                static_cast<off_t>(view.offset)) != MAP_FAILED;
}

bool show_everywhere(const KeptFile& file, const FileDescriptor& contents) {
  return std::ranges::all_of(file.views, [&](const MappedView& view) { return show(view, contents); });
}

void give_up_lease(KeptFile& file) noexcept {
  FileDescriptor copy;
  try {
    copy = private_copy(file.descriptor.get(), file.stamp, file.path);
  } catch (const std::exception&) {
    copy = FileDescriptor();  // Whoever next uses the file is told.
  }
  if (copy && show_everywhere(file, copy)) {
    file.state = KeptFile::State::copied;
  } else {
    file.state = KeptFile::State::lost;
    ++kept_files().lost;
    // The views become zeros, since reading past the end of a shortened file would raise SIGBUS. If even this mapping
    // fails, nothing is left to try.
    for (const MappedView& view : file.views)
      std::ignore = ::mmap(view.address, view.size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  }
  release_lease(file.descriptor);
  file.descriptor = std::move(copy);
}

void give_up_broken_leases() {
  for (KeptFile& file : kept_files().files) {
    if (is_leased(file) && is_broken(file.descriptor)) give_up_lease(file);
  }
}

bool on_lease_break(pid_t watcher) {
  KeptFiles& all = kept_files();
  const std::scoped_lock lock(all.mutex);
  if (!all.watcher || all.watcher->id != watcher) return false;
  give_up_broken_leases();
  return true;
}

/// Unlocks, and ends the thread if it has nothing left to watch.
void retire_idle_watcher(std::unique_lock<std::mutex> lock) {
  KeptFiles& all = kept_files();
  if (!all.watcher || std::ranges::any_of(all.files, is_leased)) return;
  const LeaseWatcher watcher = *std::exchange(all.watcher, std::nullopt);
  watcher.wake();
  lock.unlock();
  pthread_join(watcher.thread, nullptr);
}

void forget(std::list<KeptFile>::iterator file) {
  KeptFiles& all = kept_files();
  std::unique_lock lock(all.mutex);
  ::munmap(file->views.front().address, file->views.front().size);
  if (is_leased(*file)) release_lease(file->descriptor);
  if (file->state == KeptFile::State::lost) --all.lost;
  all.files.erase(file);
  retire_idle_watcher(std::move(lock));
}

/// Maps the file and adds it to the list. Returns an empty buffer if it cannot be mapped.
Buffer keep(KeptFile file, std::unique_lock<std::mutex> lock) {
  const std::size_t size = file.stamp.size;
  void* address = file.descriptor ? ::mmap(nullptr, size, PROT_READ, MAP_SHARED, file.descriptor.get(), 0) : MAP_FAILED;
  if (address == MAP_FAILED) {
    file.descriptor = FileDescriptor();
    retire_idle_watcher(std::move(lock));
    return {};
  }
  file.views.push_back({static_cast<std::byte*>(address), 0, size});
  const auto entry = kept_files().files.insert(kept_files().files.end(), std::move(file));
  // If a shared_ptr fails to allocate it calls its deleter, which takes this lock.
  lock.unlock();
  const std::shared_ptr<const void> owner(address, [entry](const void*) { forget(entry); });
  lock.lock();
  entry->owner = owner;
  lock.unlock();
  return {{static_cast<const std::byte*>(address), size}, owner};
}

KeptFile* file_at(const void* address) {
  for (KeptFile& file : kept_files().files) {
    const MappedView& whole = file.views.front();
    if (reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(whole.address) < whole.size)
      return &file;
  }
  return nullptr;
}

void refuse_if_lost(const KeptFile& file) {
  if (file.state != KeptFile::State::lost) return;
  throw UserError(
      "{}: the file changed while it was in use, and its old contents could not be kept; drop what was opened from it, "
      "and open it again",
      file.path);
}

// A child needs leases of its own, since its parent may release the ones that they share. They are taken before the
// fork, so that the child is never without one.

void lease_for_child() {
  KeptFiles& all = kept_files();
  all.mutex.lock();
  for (KeptFile& file : all.files) {
    if (!is_leased(file)) continue;
    file.for_child = take_lease(file.descriptor.get(), *all.watcher);
    // A lease that ran out while this process was stopped may hide a write.
    if (file.for_child && !is_broken(file.descriptor)) continue;
    file.for_child = FileDescriptor();
    give_up_lease(file);
  }
}

void leave_leases_to_child() {
  for (KeptFile& file : kept_files().files) file.for_child = FileDescriptor();
  kept_files().mutex.unlock();
}

void take_over_leases() {
  KeptFiles& all = kept_files();
  all.watcher = std::ranges::any_of(all.files, is_leased) ? LeaseWatcher::start(on_lease_break) : std::nullopt;
  for (KeptFile& file : all.files) {
    if (!is_leased(file)) continue;
    file.descriptor = std::move(file.for_child);
    // An inherited mapping would keep the parent's lease in force after the parent has ended.
    if (!all.watcher || !all.watcher->watch(file.descriptor) || !show_everywhere(file, file.descriptor))
      give_up_lease(file);
  }
  if (all.watcher) all.watcher->wake();  // A break may have been reported to the parent.
  all.mutex.unlock();
}

// `fork` runs its prepare handlers in reverse order of registration. These are registered first so as to run after
// those of fork.cpp, which wait for threads that may need the mutex.
__attribute__((constructor(200))) void register_lease_handlers() {
  kept_files();
  pthread_atfork(lease_for_child, leave_leases_to_child, take_over_leases);
}

}  // namespace

Buffer map_constant(int descriptor, std::size_t size) {
  void* address = ::mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
  if (address == MAP_FAILED) return {};
  return {{static_cast<const std::byte*>(address), size},
          std::shared_ptr<void>(address, [size](void* start) { ::munmap(start, size); })};
}

Buffer map_copy(int descriptor, const FileStamp& stamp, const std::string& path) {
  stamp.wait_until_distinct();
  FileDescriptor copy = private_copy(descriptor, stamp, path);
  Buffer mapped = is_short_of_descriptors(copy.get()) ? map_constant(copy.get(), stamp.size)
                                                      : keep({path, stamp, KeptFile::State::copied, std::move(copy)},
                                                             std::unique_lock(kept_files().mutex));
  if (mapped.size() == 0) throw FileError(path, "map", ENOMEM);
  return mapped;
}

Buffer map_leased(int descriptor, const FileStamp& stamp, const std::string& path) {
  if (is_on_constant_disk(descriptor)) return map_constant(descriptor, stamp.size);
  if (is_short_of_descriptors(descriptor)) return map_copy(descriptor, stamp, path);
  if (!is_on_local_disk(descriptor)) return {};
  KeptFiles& all = kept_files();
  std::unique_lock lock(all.mutex);
  if (!all.watcher) all.watcher = LeaseWatcher::start(on_lease_break);
  if (!all.watcher) return {};
  FileDescriptor lease = take_lease(descriptor, *all.watcher);
  // EAGAIN means that the file is open for writing. The writer may have it mapped, and its stores need not change the
  // file's times, so only a copy is safe.
  const bool needs_copy = lease ? is_short_of_descriptors(lease.get()) : errno == EAGAIN;
  if (needs_copy) lease = FileDescriptor();
  Buffer mapped = keep({path, stamp, KeptFile::State::leased, std::move(lease)}, std::move(lock));
  if (needs_copy) return map_copy(descriptor, stamp, path);
  const std::optional<FileStamp> now = FileStamp::of(descriptor);
  if (!now || !now->is_same_version(stamp)) throw FileError::changed(path);
  return mapped;
}

bool is_kept(const FileStamp& stamp) {
  const std::scoped_lock lock(kept_files().mutex);
  return std::ranges::any_of(kept_files().files,
                             [&](const KeptFile& file) { return file.stamp.is_same_version(stamp); });
}

bool can_map_again(std::span<const std::byte> pages) {
  const std::scoped_lock lock(kept_files().mutex);
  return !pages.empty() && file_at(pages.data()) != nullptr;
}

std::shared_ptr<const void> map_again(std::span<const std::byte> pages, void* address) {
  std::unique_lock lock(kept_files().mutex);
  KeptFile* file = file_at(pages.data());
  PLANISH_CHECK(file != nullptr);
  refuse_if_lost(*file);
  const MappedView view{static_cast<std::byte*>(address),
                        static_cast<std::uint64_t>(pages.data() - file->views.front().address), pages.size()};
  if (!show(view, file->descriptor)) throw FileError(file->path, "map", errno);
  const auto entry = file->views.insert(file->views.end(), view);
  const std::shared_ptr<const void> owner = file->owner.lock();
  lock.unlock();
  return {address, [file, entry, owner](const void*) {
            const std::scoped_lock again(kept_files().mutex);
            file->views.erase(entry);
          }};
}

void require_kept(const void* address) {
  if (kept_files().lost == 0) return;
  const std::scoped_lock lock(kept_files().mutex);
  if (const KeptFile* file = file_at(address)) refuse_if_lost(*file);
}

void require_all_kept() {
  const std::scoped_lock lock(kept_files().mutex);
  give_up_broken_leases();  // The watcher may not have run yet.
  std::ranges::for_each(kept_files().files, refuse_if_lost);
}

}  // namespace planish
