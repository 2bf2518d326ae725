#include "compiler/pipeline.h"

#include <array>
#include <filesystem>
#include <future>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "codegen/elf_object.h"
#include "codegen/link.h"
#include "codegen/object.h"
#include "codegen/static_library.h"
#include "compiler/description.h"
#include "compiler/descriptor.h"
#include "compiler/header.h"
#include "compiler/host_program.h"
#include "loader/description.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace planish::compiler {
namespace {

struct Pass {
  const char* name;
  graph::GraphPtr (*run)(const graph::Graph&);
  bool (*applies)(const Options&) = [](const Options& options) { return options.code.level > 0; };
};

constexpr auto kPasses = std::to_array<Pass>({
    {"widen_half_floats", passes::widen_half_floats, [](const Options&) { return true; }},
    {"split_byte_products", [](const graph::Graph& graph) { return passes::split_byte_products(graph, false); },
     [](const Options& options) { return !options.code.target.has_byte_dot(); }},
    {"split_odd_byte_products", [](const graph::Graph& graph) { return passes::split_byte_products(graph, true); },
     [](const Options& options) { return options.code.target.has_byte_dot(); }},
    // Before the layout, so that an image is padded as it arrives, along its long rows.
    {"pad_thin_convolutions", passes::pad_thin_convolutions},
    {"sink_transposes", passes::sink_transposes},
    {"sink_reshapes", passes::sink_reshapes},
    // After these, when nothing stands between a convolution and its batch norm.
    {"fold_channel_scales", passes::fold_channel_scales},
    {"nest_concats", passes::nest_concats},
    // Last, since no pass can see into the call.
    {"route_to_cblas", passes::route_to_cblas,
     [](const Options& options) { return options.libraries.contains("cblas"); }},
});

graph::GraphPtr run_everywhere(const Pass& pass, const graph::Graph& source) {
  graph::GraphPtr graph = pass.run(source);
  if (std::ranges::all_of(graph->nodes(), [](const graph::Node& node) { return node.regions.empty(); })) return graph;
  return passes::rewrite_regions(*graph, [&](const graph::Graph& region) { return run_everywhere(pass, region); });
}

void dump(const std::string& name, const std::function<std::string()>& text) {
  const char* folder = std::getenv("PLANISH_DUMP");
  if (!folder || !*folder) return;
  std::error_code reported_by_the_file;
  std::filesystem::create_directories(folder, reported_by_the_file);
  AtomicFile file(fmt::format("{}/{}", folder, name));
  file.write(text());
  file.commit();
}

std::string emit_code(const loop::Module& module, const Target& target) {
  dump("kernels.loop", [&] { return loop::print(module); });
  for (const loop::Function& function : module.functions) loop::verify(function);
  const auto emit = [&](codegen::Format format) {
    return codegen::emit(module, target, format, {kCreateModelFunction});
  };
  dump("kernels.ll", [&] { return emit(codegen::Format::llvm_ir); });
  dump("kernels.s", [&] { return emit(codegen::Format::assembly); });
  return emit(codegen::Format::object);
}

/// The object that holds the description and, unless they go into a file of their own, the weights.
void write_data(const std::string& path, const std::string& description, const Parameters& parameters,
                const Options& options) {
  using codegen::Section;
  std::vector<Section> sections{{loader::kDescriptionSection,
                                 Section::Kind::data,
                                 1,
                                 description.size() + 1,
                                 {description_symbol(options)},
                                 [&](AtomicFile& file) { file.write(description + '\0'); }}};
  if (!options.attachment.empty()) {
    sections.push_back({".rodata",
                        Section::Kind::data,
                        1,
                        options.attachment.size(),
                        {attachment_symbol(options)},
                        [&](AtomicFile& file) { file.write(options.attachment); }});
  }
  if (!options.separate_parameters) {
    constexpr std::uint64_t kLargestPage = 65536;
    sections.push_back({".lrodata",
                        Section::Kind::large_data,
                        parameters.size() > kLargestPage ? kLargestPage : kCacheLineBytes,
                        parameters.size(),
                        {parameters_symbol(options)},
                        [&](AtomicFile& file) { parameters.write(file); }});
  }
  codegen::write_elf_object(path, options.code.target.architecture, sections);
}

/// Returns the result's path.
std::string link(const TemporaryFolder& folder, const std::string& code, const std::string& data,
                 const Options& options) {
  const Architecture architecture = options.code.target.architecture;
  std::string linked = folder.path("linked");
  if (options.linkage == Linkage::shared) {
    codegen::link_library(folder, architecture, {folder.write("code.o", code), data}, linked);
  } else {
    codegen::link_object(folder, architecture, code, data, linked);
  }
  std::filesystem::remove(data);
  if (options.linkage != Linkage::archive) return linked;
  codegen::write_archive(folder.path("archive"), linked, options.name + "_api");
  return folder.path("archive");
}

Artifact build(const graph::Graph& graph, kernels::Program& program, const Options& options,
               const std::string& parameters_path) {
  const kernels::MemoryPlan memory = kernels::plan_memory(program, graph.typical_sizes());
  const Parameters parameters(graph, program.weights);

  loop::Module module{.functions = std::move(program.kernels)};
  add_host_program(module, graph, program, memory);
  add_descriptor(module, graph, program, parameters, options);
  // LLVM works on one core while the weights are packed on another.
  std::future<std::string> code =
      std::async(std::launch::async, emit_code, std::cref(module), std::cref(options.code.target));

  const auto folder = std::make_shared<TemporaryFolder>();
  Artifact artifact{.folder = folder,
                    .header_text = make_header(graph, options.name),
                    .description = describe_program(graph, program, parameters, memory, options)};
  if (options.separate_parameters) {
    artifact.parameters = parameters_path.empty() ? folder->path("parameters") : parameters_path;
    AtomicFile file(artifact.parameters);
    parameters.write(file);
    file.commit();
  }
  write_data(folder->path("data.o"), artifact.description, parameters, options);
  artifact.library = link(*folder, code.get(), folder->path("data.o"), options);
  return artifact;
}

}  // namespace

graph::GraphPtr optimize(const graph::Graph& source, const Options& options) {
  options.check();
  dump("0-source.graph", [&] { return print(source); });
  verify(source);
  graph::GraphPtr graph;
  int number = 0;
  for (const Pass& pass : kPasses) {
    if (!pass.applies(options)) continue;
    graph = run_everywhere(pass, graph ? *graph : source);
    dump(fmt::format("{}-{}.graph", ++number, pass.name), [&] { return print(*graph); });
    verify(*graph);
  }
  return graph;
}

Artifact compile(const graph::Graph& source, const Options& options, const std::string& parameters_path) {
  const graph::GraphPtr graph = optimize(source, options);
  kernels::Program program = kernels::lower(*graph, options.code);
  return build(*graph, program, options, parameters_path);
}

std::pair<Artifact, std::vector<kernels::Trace>> compile_traced(graph::Graph& optimized, const Options& options) {
  kernels::Program program = kernels::lower(optimized, options.code, true);
  return {build(optimized, program, options, {}), program.traces};
}

void pack(const graph::Graph& source, const nlohmann::ordered_json& description, AtomicFile& file) {
  const Options options = options_of(description);
  const graph::GraphPtr graph = optimize(source, options);
  const Parameters parameters(*graph, kernels::lower(*graph, options.code).weights);
  if (description.at("layout") != parameters.layout_text()) {
    throw UserError(
        "these weights do not fit '{}': it was compiled from another graph, with other input shapes, or by another "
        "version of Planish",
        description.at("name").get<std::string>());
  }
  parameters.write(file);
}

}  // namespace planish::compiler
