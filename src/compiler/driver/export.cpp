#include "compiler/driver/export.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/text.h"
#include "compiler/driver/header.h"

namespace planish::compiler {

namespace fs = std::filesystem;

namespace {

/// The user names the library, and may not know that a header goes beside it.
bool may_replace_header(const std::string& path) {
  std::error_code absent;
  if (!fs::is_regular_file(path, absent)) return true;
  const InputFile file(path);
  std::string start(std::min<std::uint64_t>(file.size(), 4096), '\0');
  file.read_at(0, std::as_writable_bytes(std::span(start)));
  return start.empty() || is_our_header(start);
}

/// Throws UserError if the ending of `path` promises something other than an ELF or Mach-O library or object.
void check_library_name(const std::string& path) {
  // The endings that promise no format are allowed too: none, a version as in .so.1, and those of a file in the making.
  constexpr auto kEndings =
      std::to_array<std::string_view>({".so", ".a", ".o", ".bin", ".out", ".tmp", ".new", ".part"});
  const std::string ending = std::filesystem::path(path).extension();
  if (std::ranges::count(kEndings, ending) > 0 || ending.find_first_not_of(".0123456789") == std::string::npos) return;
  throw UserError(
      "{}: Planish writes no {} file; end the name in .so for a shared library of Linux, or in .a or .o for a static "
      "library or an object of Linux or macOS",
      path, ending);
}

ExportPaths checked(const ExportPaths& paths) {
  paths.check();
  return paths;
}

}  // namespace

std::string ExportPaths::header() const { return fs::path(library).replace_extension(".h"); }

void ExportPaths::check() const {
  std::vector<std::string> paths{library, header(), graph, parameters};
  std::erase(paths, "");
  for (auto path = paths.begin(); path != paths.end(); ++path) {
    if (std::any_of(paths.begin(), path, [&](const std::string& earlier) { return name_one_file(earlier, *path); }))
      throw OverwriteError("{} is named twice, and would be overwritten; give each output a path of its own", *path);
    InputLog::claim(*path);
  }
  if (!may_replace_header(header())) {
    throw OverwriteError(
        "{} would be overwritten by the header of {}, but Planish did not write it; move it, or give the library "
        "another name",
        header(), library);
  }
  check_library_name(library);
}

Exporter::Exporter(const ExportPaths& paths)
    : paths_(checked(paths)), library_(paths.library), header_(paths.header()) {
  if (!paths.graph.empty()) graph_.emplace(paths.graph);
  if (!paths.parameters.empty()) parameters_.emplace(paths.parameters);
}

Artifact Exporter::write(const EntryGraphs& source, Options options, const Buffer& packed) {
  const fs::path library = paths_.library;
  if (options.name.empty()) options.name = c_identifier(library.stem().string());
  if (library.extension() == ".a") options.linkage = Linkage::archive;
  if (library.extension() == ".o") options.linkage = Linkage::object;
  options.separate_parameters = parameters_.has_value();
  // A pipe cannot take back what a failed compile has written, and waiting for its reader must not delay `fork`.
  std::error_code absent;
  const bool is_stream = fs::is_other(library, absent);
  const io::Sink sink = [&](io::Bytes piece) { library_.write(piece); };
  Artifact artifact = compile(source, options, {}, packed, is_stream ? io::Sink() : sink);

  if (is_stream) sink(map_file(artifact.library).bytes());
  header_.write(artifact.header_text);
  if (graph_) graph_->write(artifact.description + "\n");
  if (parameters_) parameters_->write(map_file(artifact.parameters).bytes());
  library_.flush();
  header_.flush();
  if (graph_) graph_->flush();
  if (parameters_) parameters_->flush();
  paths_.check();  // Compiling can take long enough for a file to appear.
  const HeldSignals until_all_are_there;
  if (parameters_) parameters_->commit();
  if (graph_) graph_->commit();
  header_.commit();
  library_.commit();
  return artifact;
}

}  // namespace planish::compiler
