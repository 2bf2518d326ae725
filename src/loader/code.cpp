#include "loader/code.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/descriptor.h"
#include "base/file.h"
#include "base/fork.h"
#include "loader/description.h"
#include "target/target.h"

namespace planish::loader {

/// The deleter of opened code. Not anonymous, since each of our libraries must know the others' for the same type.
struct OpenFile {  // NOLINT(misc-use-internal-linkage)
  std::shared_ptr<const SharedObject> object;
  Buffer contents;

  void operator()(const planish_api* /*api*/) { *this = {}; }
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

Code open_named(const std::string& path, const std::string& name) {
  const Buffer contents = map_file(path);
  const nlohmann::ordered_json description = read_description(contents, name);
  if (!is_machine_code(path)) throw UserError("{}: this is a graph file; give the library that goes with it", name);
  const std::string architecture = description.at("architecture");
  if (architecture != name_of(host_architecture())) {
    throw UserError("{}: the library is for {}, and this machine is {}", name, architecture,
                    name_of(host_architecture()));
  }
  const auto object = std::make_shared<const SharedObject>(path);
  const std::string entry = description.at("name").get<std::string>() + "_api";
  return {static_cast<const planish_api*>(object->entry_data(entry)), OpenFile{object, contents}};
}

}  // namespace

SharedObject::SharedObject(const std::string& path) : path_(path), handle_(nullptr, close_library) {
  const std::string spelled = fresh_spelling(path);
  const ForkDelay delay;
  handle_.reset(dlopen(spelled.c_str(), RTLD_NOW | RTLD_LOCAL));
  if (handle_) return;
  std::string_view reason = dlerror();
  if (reason.starts_with(spelled + ": ")) reason.remove_prefix(spelled.size() + 2);
  throw UserError("cannot load {}: {}", path, reason);
}

const void* SharedObject::entry_data(const std::string& entry) const {
  void* function = dlsym(handle_.get(), entry.c_str());
  if (!function) throw UserError("{}: the library does not export {}", path_, entry);
  return reinterpret_cast<const void* (*)()>(function)();
}

Code open_code(const std::string& path) { return open_named(path, path); }

Code open_code(std::span<const std::byte> bytes) {
  const std::string name = "the library's bytes";
  const Descriptor file(memfd_create("planish", MFD_CLOEXEC));
  if (!file) throw FileError(name, "make a file in memory", errno);
  write_all(file.get(), bytes, name, "copy to a file in memory");
  return open_named(fmt::format("/proc/self/fd/{}", file.get()), name);
}

Buffer file_of(const Code& code) {
  const auto* file = std::get_deleter<OpenFile>(code);
  return file ? file->contents : Buffer();
}

Code hold_code(const planish_api* api) {
  // The program itself cannot be opened by name, and cannot go away either.
  Dl_info object{};
  void* handle = dladdr(api, &object) ? dlopen(object.dli_fname, RTLD_NOW | RTLD_NOLOAD) : nullptr;
  return {handle ? std::shared_ptr<void>(handle, close_library) : nullptr, api};
}

}  // namespace planish::loader
