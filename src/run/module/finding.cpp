// Finding libraries, from C++ and from C.
#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "planish/module.h"
#include "planish/runtime.h"
#include "run/code.h"
#include "run/notes.h"
#include "runtime/core/pool.h"

struct planish_library {
  planish::run::Code code;
};

namespace planish {
namespace {

thread_local std::string last_error;

template <class Call>
auto null_on_error(const Call& call) noexcept -> decltype(call()) {
  try {
    return call();
  } catch (const std::exception& error) {
    last_error = error.what();
    return nullptr;
  }
}

const planish_api* find_system_library(std::string_view name) {
  for (const planish_api* api : run::system_libraries()) {
    if (api->info->name == name) return api;
  }
  const std::vector<std::string> names = system_lib().names();
  throw UserError(
      "no system library is named '{}'; this process has {}. Export it as a system library, then link or open it", name,
      names.empty() ? "none" : join(names));
}

}  // namespace

Module load_module(const File& library, const LoadOptions& options) {
  const auto* path = std::get_if<std::filesystem::path>(&library);
  return Module(path ? run::open_code(path->string()) : run::open_code(std::get<std::span<const std::byte>>(library)),
                options);
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static)
std::vector<std::string> SystemLibrary::names() const {
  std::vector<std::string> found;
  for (const planish_api* api : run::system_libraries()) found.emplace_back(api->info->name);
  return found;
}

bool SystemLibrary::contains(std::string_view name) const { return std::ranges::count(names(), name) > 0; }

Module SystemLibrary::operator[](std::string_view name) const { return Module(find_system_library(name)); }

}  // namespace planish

using planish::null_on_error;

planish_library* planish_library_open(const char* path) {
  return null_on_error([&] { return new planish_library{planish::run::open_code(std::string(path ? path : ""))}; });
}

planish_library* planish_library_open_bytes(const void* bytes, size_t size) {
  const std::span contents(static_cast<const std::byte*>(bytes), bytes ? size : 0);
  return null_on_error([&] { return new planish_library{planish::run::open_code(contents)}; });
}

const planish_api* planish_library_api(const planish_library* library) {
  return library ? library->code.get() : nullptr;
}

void planish_library_close(planish_library* library) { delete library; }

const planish_api* planish_system_library_at(size_t index) {
  return null_on_error([&] {
    const std::vector<const planish_api*> all = planish::run::system_libraries();
    if (index >= all.size()) throw planish::UserError("this process has {} system libraries", all.size());
    return all[index];
  });
}

const planish_api* planish_system_library(const char* name) {
  return null_on_error([&] { return planish::find_system_library(name ? name : ""); });
}

const planish_host* planish_runtime_host() {
  static const planish_host kHost{.size = sizeof(planish_host), .parallel_for = planish_shared_parallel_for};
  return &kHost;
}

const char* planish_runtime_last_error() { return planish::last_error.c_str(); }
