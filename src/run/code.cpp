#include "run/code.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/descriptor.h"
#include "base/file.h"
#include "base/fork.h"
#include "base/input_log.h"
#include "base/kept_file.h"
#include "base/temporary_folder.h"
#include "run/description.h"
#include "target/target.h"

namespace planish::run {

/// The deleter of opened code. Not anonymous, since each of our libraries must know the others' for the same type.
struct OpenFile {  // NOLINT(misc-use-internal-linkage)
  std::shared_ptr<const SharedObject> object;
  Buffer contents;
  std::shared_ptr<const void> weights;        ///< Released before `object`, whose addresses they are at.
  void (*check)(const void*) = require_kept;  ///< That of the library of ours that opened the file.

  void operator()(const planish_api* /*api*/) {
    weights.reset();
    *this = {};
  }
};

namespace {

/// dlopen answers a name that it has seen with the library that it found then, even if the file has been replaced
/// since. So each call spells the path in a way of its own, with the clock's bits as "./" and ".//".
std::string fresh_spelling(const std::string& path) {
  const std::filesystem::path whole = std::filesystem::absolute(path);
  std::string spelled = whole.parent_path().string() + "/";
  for (auto bits = std::chrono::steady_clock::now().time_since_epoch().count(); bits > 0; bits /= 2) {
    spelled += bits % 2 ? "./" : ".//";
  }
  return spelled + whole.filename().string();
}

int close_library(void* handle) {
  const ForkDelay delay;
  return dlclose(handle);
}

/// The function that gives the library's table. Throws unless the library is one that this machine can load.
std::string entry_of(const Buffer& contents, const std::string& name) {
  const nlohmann::ordered_json description = read_description(contents, name);
  if (!std::string_view(reinterpret_cast<const char*>(contents.data()), contents.size()).starts_with(ELFMAG))
    throw UserError("{}: this is a graph file; give the library that goes with it", name);
  const std::string architecture = description.at("architecture");
  if (architecture != name_of(kHostPlatform.architecture)) {
    throw UserError("{}: the library is for {}, and this machine is {}", name, architecture,
                    name_of(kHostPlatform.architecture));
  }
  return description.at("name").get<std::string>() + "_api";
}

Code code_of(OpenFile file, const std::string& entry) {
  const auto* api = static_cast<const planish_api*>(file.object->entry_data(entry));
  return {api, std::move(file)};
}

/// A file that only this process knows, with a path for dlopen. It is in memory, unless there is no /proc to name it.
struct PrivateFile {
  explicit PrivateFile(const std::string& name) {
    constexpr std::size_t kLongestLabel = 200;
    std::error_code no_proc;
    const std::filesystem::path descriptors = std::filesystem::canonical("/proc/self/fd", no_proc);
    if (no_proc) {
      path = folder.emplace().path("library");
      descriptor = FileDescriptor(::open(path.c_str(), O_CREAT | O_RDWR | O_CLOEXEC, 0600));
    } else {
      const std::string label = std::filesystem::path(name).filename().string().substr(0, kLongestLabel);
      descriptor = FileDescriptor(::memfd_create(label.c_str(), MFD_CLOEXEC));
      path = descriptors / std::to_string(descriptor.get());
    }
    if (!descriptor) throw FileError(name, "make a private copy", errno);
  }

  std::optional<TemporaryFolder> folder;
  FileDescriptor descriptor;
  std::string path;
};

/// The whole pages of the library's weights, if they can be mapped from its file. Otherwise nothing.
WeightsSection pages_to_share(const Buffer& contents, const std::string& name) {
  const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  const auto [bytes, address] = find_weights(contents, name);
  if (bytes.size() < 2 * page || !can_map_again(bytes)) return {};
  const std::size_t lead = -address % page;
  if ((bytes.data() + lead - contents.data()) % page != 0) return {};
  return {bytes.subspan(lead, (bytes.size() - lead) / page * page), address + lead};
}

}  // namespace

SharedObject::SharedObject(const std::string& path, const std::string& name)
    : name_(name.empty() ? path : name), handle_(nullptr, close_library) {
  const std::string spelled = fresh_spelling(path);
  const ForkDelay delay;
  handle_.reset(dlopen(spelled.c_str(), RTLD_NOW | RTLD_LOCAL));
  if (handle_) return;
  std::string_view reason = dlerror();
  if (reason.starts_with(spelled + ": ")) reason.remove_prefix(spelled.size() + 2);
  throw UserError("cannot load {}: {}", name_, reason);
}

const void* SharedObject::entry_data(const std::string& entry) const {
  void* function = dlsym(handle_.get(), entry.c_str());
  if (!function) throw UserError("{}: the library does not export {}", name_, entry);
  return reinterpret_cast<const void* (*)()>(function)();
}

std::byte* SharedObject::base() const {
  link_map* object = nullptr;
  PLANISH_CHECK(dlinfo(handle_.get(), RTLD_DI_LINKMAP, static_cast<void*>(&object)) == 0);
  return reinterpret_cast<std::byte*>(object->l_addr);  // NOLINT(performance-no-int-to-ptr)
}

// The dynamic linker is never given a user's file. Writing to that would change the running code, and shortening it
// would discard even the pages that the linker has relocated. It gets a copy with a hole where the weights are.
Code open_code(const Buffer& contents, const std::string& name) {
  const std::string entry = entry_of(contents, name);
  const auto [shared, address] = pages_to_share(contents, name);
  const std::size_t hole = shared.empty() ? contents.size() : shared.data() - contents.data();
  const PrivateFile copy(name);
  write_all(copy.descriptor.get(), contents.bytes().first(hole), name, "make a private copy");
  ::lseek(copy.descriptor.get(), std::ssize(shared), SEEK_CUR);
  write_all(copy.descriptor.get(), contents.bytes().subspan(hole + shared.size()), name, "make a private copy");
  require_kept(contents.data());

  OpenFile file{std::make_shared<const SharedObject>(copy.path, name)};
  if (shared.empty()) {
    file.contents = map_constant(copy.descriptor.get(), contents.size());
    if (file.contents.size() == 0) throw FileError(name, "map", errno);
  } else {
    file.contents = contents;
    file.weights = map_again(shared, file.object->base() + address);
  }
  return code_of(std::move(file), entry);
}

Code open_code(const std::string& path) {
  const InputFile file(path);
  InputLog::note(file);
  const Buffer contents = file.contents();
  if (!file.is_scratch()) return open_code(contents, path);
  const std::string entry = entry_of(contents, path);
  return code_of({std::make_shared<const SharedObject>(path), contents}, entry);
}

Code open_code(std::span<const std::byte> bytes) {
  // The caller's memory is not kept, so none of it may be shared.
  return open_code(can_map_again(bytes) ? Buffer::copy_of(bytes) : Buffer(bytes, nullptr), "the library's bytes");
}

Buffer file_of(const Code& code) {
  const auto* file = std::get_deleter<OpenFile>(code);
  if (!file) return {};
  file->check(file->contents.data());
  return file->contents;
}

std::function<void()> weights_check(const Code& code, const Buffer& parameters) {
  const auto* file = std::get_deleter<OpenFile>(code);
  return [check = file ? file->check : require_kept, library = file ? file->contents.data() : nullptr,
          weights = parameters.data()] {
    check(library);
    // The parameters were mapped by whoever opened the code, or by this library.
    check(weights);
    require_kept(weights);
  };
}

Code hold_code(const planish_api* api) {
  // The program itself cannot be opened by name, and cannot go away either.
  Dl_info object{};
  void* handle = dladdr(api, &object) ? dlopen(object.dli_fname, RTLD_NOW | RTLD_NOLOAD) : nullptr;
  return {handle ? std::shared_ptr<void>(handle, close_library) : nullptr, api};
}

}  // namespace planish::run
