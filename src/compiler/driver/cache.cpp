// An entry is a library followed by its seal. It appears by an atomic rename and is never written again, so
// processes need no lock; its time of access says when it was last used.
#include "compiler/driver/cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/environment.h"
#include "base/file.h"
#include "base/fork.h"
#include "compiler/codegen/digest.h"
#include "compiler/codegen/gpu/nvrtc.h"
#include "compiler/codegen/release.h"
#include "compiler/driver/description.h"
#include "run/notes.h"

namespace planish::compiler {
namespace {

namespace fs = std::filesystem;
using codegen::Digest;

constexpr std::string_view kExtension = ".planish";

struct Shelf {
  const char* folder;
  std::uint64_t usual_capacity;
};
constexpr Shelf kLibraries{"libraries", 2'000'000'000};
constexpr Shelf kWeights{"weights", 20'000'000'000};

std::uint64_t capacity(const Shelf& shelf) {
  const std::string text = environment("PLANISH_CACHE_SIZE");
  if (text.empty()) return shelf.usual_capacity;
  std::uint32_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  static const std::map<std::string, std::uint64_t> kUnits{
      {"", 1}, {"K", 1'000}, {"M", 1'000'000}, {"G", 1'000'000'000}};
  if (error != std::errc() || !kUnits.contains(end)) {
    throw UserError("PLANISH_CACHE_SIZE is '{}'; expected a size such as 500M or 4G, or 0 for no cache", text);
  }
  return count * kUnits.at(end);
}

const std::string& compiler_id() {
  static const std::string kId = run::build_id(reinterpret_cast<const void*>(&load_compiled));
  return kId;
}

/// Gives no folder unless only this user can write to it, since the code in it is run.
std::optional<fs::path> cache_folder(const Shelf& shelf) {
  if (capacity(shelf) == 0 || compiler_id().empty() || !environment("PLANISH_DUMP").empty()) return std::nullopt;
  fs::path folder = cache_root();
  if (folder.empty()) return std::nullopt;
  std::error_code shown_by_stat;
  fs::create_directories(folder, shown_by_stat);
  folder /= shelf.folder;
  mkdir(folder.c_str(), S_IRWXU);
  struct stat status{};
  const bool is_private =
      stat(folder.c_str(), &status) == 0 && status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  return is_private ? std::optional(folder) : std::nullopt;
}

/// Adds what printing a graph leaves out: its messages and the contents of its tensors.
void add_contents(Digest& digest, const graph::Graph& graph, bool reads_weights) {
  for (const graph::Requirement& requirement : graph.requirements()) digest.add(requirement.message);
  for (const graph::Node* node : live_nodes(graph)) {
    for (const auto& [name, attribute] : node->attributes) {
      if (const auto* tensor = std::get_if<HostTensor>(&attribute)) digest.add(tensor->buffer().bytes());
      if (const auto* load = std::get_if<graph::Loader>(&attribute); load && reads_weights)
        digest.add((*load)().buffer().bytes());
    }
    for (const auto& region : node->regions) add_contents(digest, *region, reads_weights);
  }
}

std::string file_name_for(const Options& options, const std::function<void(Digest&)>& add_model) {
  Digest digest;
  digest.add(compiler_id());
  digest.add(codegen::describe_backend());
  digest.add(describe_options(options).dump());
  digest.add(options.code.target.tune_cpu);
  if (options.code.target.gpu.kind == DeviceKind::cuda) digest.add(codegen::nvrtc_version());
  digest.add(options.attachment);
  for (const HostTensor& range : options.ranges) digest.add(range.buffer().bytes());
  add_model(digest);
  return digest.finish().append(kExtension);
}

void mark_as_used(const fs::path& path) {
  const std::array<timespec, 2> times{{{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}}};
  utimensat(AT_FDCWD, path.c_str(), times.data(), 0);
}

/// Empty for a file that is absent or not a regular one, since opening a pipe would wait for ever.
Buffer map_entry(const fs::path& path) {
  try {
    std::error_code absent;
    return fs::is_regular_file(path, absent) ? map_file(path) : Buffer();
  } catch (const FileError&) {
    return {};  // Another process has just evicted it.
  }
}

/// A text that changes if the file is written to or replaced. A digest of all the weights would take as long as a
/// first reply.
std::string stamp_of(const fs::path& path, const Buffer& weights) {
  constexpr std::size_t kHeadBytes = 4096;
  struct stat status{};
  stat(path.c_str(), &status);
  Digest head;
  head.add(weights.bytes().first(std::min(weights.size(), kHeadBytes)));
  return fmt::format("{} {} {}.{} {}", status.st_ino, weights.size(), status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                     head.finish());
}

/// The digest that ends an entry. The file's name is part of it, so a sound library in another's place fails too.
std::string seal_of(const fs::path& path, std::span<const std::byte> library, const std::string& weights_stamp) {
  Digest digest;
  digest.add(path.filename().string());
  digest.add(weights_stamp);
  digest.add(library);
  return digest.finish();
}

run::Code find_entry(const fs::path& path, const std::string& weights_stamp = {}) {
  const Buffer entry = map_entry(path);
  if (entry.size() <= Digest::kLength) return {};
  const std::string seal = seal_of(path, entry.bytes().first(entry.size() - Digest::kLength), weights_stamp);
  if (!std::ranges::equal(std::as_bytes(std::span(seal)), entry.bytes().last(Digest::kLength))) return {};
  mark_as_used(path);
  try {
    return run::open_code(entry, path);
  } catch (const UserError&) {
    return {};  // Compiling gives a library that needs no copy.
  }
}

/// Removes what AtomicFile would write into or through, or refuse, rather than replace.
void make_way_for(const fs::path& path) {
  std::error_code absent;
  if (!fs::is_regular_file(fs::symlink_status(path, absent)) || access(path.c_str(), W_OK) != 0)
    fs::remove(path, absent);
}

void evict_down_to(const fs::path& folder, std::uint64_t room) {
  constexpr std::time_t kAbandonedAfterSeconds = 3600;
  std::vector<std::tuple<std::time_t, long, std::uint64_t, fs::path>> entries;
  std::error_code vanished;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, vanished)) {
    struct stat status{};
    if (stat(entry.path().c_str(), &status) != 0) continue;
    if (entry.path().extension() == kExtension) {
      entries.emplace_back(status.st_atim.tv_sec, status.st_atim.tv_nsec, status.st_size, entry.path());
    } else if (AtomicFile::is_unfinished(entry.path()) &&
               std::time(nullptr) - status.st_mtime > kAbandonedAfterSeconds) {
      fs::remove(entry.path(), vanished);
    }
  }
  std::ranges::sort(entries, std::greater());
  std::uint64_t total = 0;
  for (const auto& [seconds, nanoseconds, size, path] : entries) {
    total += size;
    if (total > room) fs::remove(path, vanished);
  }
}

void add_entry(const fs::path& path, const Buffer& library, const std::string& weights_stamp = {}) {
  const std::uint64_t room = capacity(kLibraries);
  const std::uint64_t size = library.size() + Digest::kLength;
  if (size > room) return;
  try {
    make_way_for(path);
    // Syncing would take as long as compiling a small kernel, and the seal finds what a loss of power leaves.
    AtomicFile entry(path,
                     size > InputFile::kSmallBytes ? AtomicFile::Durability::synced : AtomicFile::Durability::unsynced);
    entry.write(library.bytes());
    entry.write(seal_of(path, library.bytes(), weights_stamp));
    entry.commit();
  } catch (const FileError&) {
    return;  // The caller has its library anyway.
  }
  // Looking at every entry takes longer than compiling a small kernel. A small entry therefore evicts only if its
  // digest says so: once for each 1/256 of the capacity that is added, on average.
  const std::uint64_t lot = std::stoull(path.stem().string().substr(0, 15), nullptr, 16);
  if (lot % (room / 256 + 1) < size) evict_down_to(path.parent_path(), room - room / 16);
}

Loaded find_or_compile(const std::string& identity, Options options,
                       const std::function<graph::GraphPtr(Options&)>& build) {
  options.separate_parameters = true;
  const std::string name = file_name_for(options, [&](Digest& digest) { digest.add(identity); });
  const std::optional<fs::path> libraries = identity.empty() ? std::nullopt : cache_folder(kLibraries);
  const std::optional<fs::path> weights = libraries ? cache_folder(kWeights) : std::nullopt;
  if (weights) {
    const Buffer parameters = map_entry(*weights / name);
    if (const run::Code code = find_entry(*libraries / name, stamp_of(*weights / name, parameters))) {
      mark_as_used(*weights / name);
      return {code, parameters};
    }
  }
  const graph::GraphPtr source = build(options);
  if (weights) {
    try {
      make_way_for(*weights / name);
      const Artifact artifact = compile(*source, options, *weights / name);
      Loaded made{run::open_code(artifact.library), map_file(artifact.parameters)};
      add_entry(*libraries / name, map_file(artifact.library), stamp_of(*weights / name, made.parameters));
      // A model beyond the usual capacity stays alone in the cache, since packing it again would take minutes.
      const std::uint64_t least = environment("PLANISH_CACHE_SIZE").empty() ? made.parameters.size() : 0;
      evict_down_to(*weights, std::max(capacity(kWeights), least));
      return made;
    } catch (const FileError& error) {
      if (error.path() != *weights / name) throw;
    }
  }
  const Artifact artifact = compile(*source, options);
  return {run::open_code(artifact.library), map_file(artifact.parameters)};
}

}  // namespace

std::string cache_root() {
  if (!environment("PLANISH_CACHE_DIR").empty()) return environment("PLANISH_CACHE_DIR");
  if (!environment("XDG_CACHE_HOME").empty()) return environment("XDG_CACHE_HOME") + "/planish";
  return environment("HOME").empty() ? "" : environment("HOME") + "/.cache/planish";
}

run::Code load_compiled(const graph::Graph& source, const Options& options, const std::string& weights_identity) {
  const ForkDelay delay;
  const std::optional<fs::path> folder = cache_folder(kLibraries);
  if (!folder) return run::open_code(compile(source, options).library);

  const fs::path path = *folder / file_name_for(options, [&](Digest& digest) {
    digest.add(describe_tensors(source.inputs()).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
    digest.add(print_in_full(source));
    digest.add(nlohmann::json(source.typical_sizes()).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
    digest.add(weights_identity);
    add_contents(digest, source, weights_identity.empty());
  });
  if (run::Code code = find_entry(path)) return code;
  const Artifact artifact = compile(source, options);
  add_entry(path, map_file(artifact.library));
  return run::open_code(artifact.library);
}

Loaded load_by_identity(const std::string& identity, const Options& options,
                        const std::function<graph::GraphPtr(Options&)>& build) {
  const ForkDelay delay;
  Loaded loaded = find_or_compile(identity, options, build);
  codegen::release_memory();
  return loaded;
}

}  // namespace planish::compiler
