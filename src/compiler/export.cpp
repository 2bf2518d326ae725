#include "compiler/export.h"

#include <filesystem>

#include "base/text.h"

namespace planish::compiler {

namespace fs = std::filesystem;

std::string ExportPaths::header() const { return fs::path(library).replace_extension(".h"); }

void ExportPaths::check(const std::vector<std::string>& sources) const {
  std::set<fs::path> distinct;
  const auto is_repeated = [&](const std::string& path) {
    std::error_code unresolved;
    const fs::path resolved = fs::weakly_canonical(fs::absolute(path, unresolved), unresolved);
    return !path.empty() && !unresolved && !distinct.insert(resolved).second;
  };
  std::ranges::for_each(sources, is_repeated);
  for (const std::string& path : {library, header(), graph, parameters}) {
    if (is_repeated(path))
      throw UserError("{} is named twice, and would be overwritten; give each output a path of its own", path);
  }
}

Exporter::Exporter(const ExportPaths& paths) : paths_(paths), library_(paths.library), header_(paths.header()) {
  if (!paths.graph.empty()) graph_.emplace(paths.graph);
  if (!paths.parameters.empty()) parameters_.emplace(paths.parameters);
}

Artifact Exporter::write(const graph::Graph& graph, Options options) {
  const fs::path library = paths_.library;
  if (options.name.empty()) options.name = c_identifier(library.stem().string());
  if (library.extension() == ".a") options.linkage = Linkage::archive;
  if (library.extension() == ".o") options.linkage = Linkage::object;
  options.separate_parameters = parameters_.has_value();
  Artifact artifact = compile(graph, options);

  library_.write(map_file(artifact.library).bytes());
  header_.write(artifact.header_text);
  if (graph_) graph_->write(artifact.description + "\n");
  if (parameters_) parameters_->write(map_file(artifact.parameters).bytes());
  library_.flush();
  header_.flush();
  if (graph_) graph_->flush();
  if (parameters_) parameters_->flush();
  const HeldSignals until_all_are_there;
  if (parameters_) parameters_->commit();
  if (graph_) graph_->commit();
  header_.commit();
  library_.commit();
  return artifact;
}

}  // namespace planish::compiler
