#include "compiler/driver/pipeline.h"

#include <future>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/fork.h"
#include "base/usage.h"
#include "compiler/codegen/elf_object.h"
#include "compiler/codegen/link.h"
#include "compiler/codegen/object.h"
#include "compiler/codegen/static_library.h"
#include "compiler/driver/description.h"
#include "compiler/driver/descriptor.h"
#include "compiler/driver/dump.h"
#include "compiler/driver/header.h"
#include "compiler/driver/host_program.h"
#include "compiler/driver/packer.h"
#include "run/description.h"

namespace planish::compiler {
namespace {

std::string emit_code(const loop::IrModule& module, const Target& target, codegen::OutputFormat format) {
  return codegen::emit(module, target, format, {kCreateModelFunction});
}

void dump_and_verify(const loop::IrModule& module, const Target& target) {
  dump("kernels.loop", [&] { return loop::print(module); });
  for (const loop::Function& function : module.functions) loop::verify(function);
  dump("kernels.ll", [&] { return emit_code(module, target, codegen::OutputFormat::llvm_ir); });
  dump("kernels.s", [&] { return emit_code(module, target, codegen::OutputFormat::assembly); });
}

void write_parameters(const Parameters& parameters, const std::string& path, std::string_view trailer = {}) {
  AtomicFile file(path);
  parameters.write(file, trailer);
  file.commit();
}

/// Returns the result's path.
std::string build_for_macos(TemporaryFiles& files, const loop::IrModule& module, const std::string& description,
                            const Parameters& parameters, const Options& options) {
  if (options.linkage == Linkage::shared)
    throw UserError("a library for macOS is an object or a static one; end the output's name in .o or .a");
  if (options.system_library) throw UserError("system libraries are for Linux; call {}_api() instead", options.name);
  const std::string terminated = description + '\0';
  std::vector<codegen::Constant> constants{{description_symbol(options), terminated}};
  if (!options.attachment.empty()) constants.push_back({attachment_symbol(options), options.attachment});
  Buffer weights;
  if (!options.separate_parameters) {
    if (parameters.size() > INT32_MAX / 2) {
      throw UserError("a library for macOS holds at most 1 GB of weights; keep them apart with {}",
                      option_name("params"));
    }
    write_parameters(parameters, files.path("weights"));
    weights = map_file(files.path("weights"));
    constants.push_back(
        {parameters_symbol(options), {reinterpret_cast<const char*>(weights.data()), weights.size()}, kCacheLineBytes});
  }
  const std::string object = codegen::emit_whole_object(module, options.code.target, constants);
  return files.write("linked", options.linkage == Linkage::object ? object : codegen::make_macos_archive(object));
}

/// The object that holds the description and, unless they go into a file of their own, the weights.
void write_data(const std::string& path, const std::string& description, const Parameters& parameters,
                const Options& options) {
  using codegen::Section;
  std::vector<Section> sections{{run::kDescriptionSection,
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
  codegen::write_elf_object(path, options.code.target.platform.architecture, sections);
}

/// Without the `source` of the bodies, the library gets no recipe.
Artifact build(const EntryGraphs* source, EntryBodies bodies, const Options& options,
               const std::string& parameters_path, const Buffer& packed = {}) {
  graph::GraphPtr shared_weights;
  if (bodies.size() > 1) {
    shared_weights = share_weights(bodies);
    share_kernels(bodies);
  }
  Parameters parameters(source, bodies);
  if (packed.size() > 0) parameters.adopt(packed);
  const Target& target = options.code.target;
  const DeviceCode device = target.has_gpu() ? take_device_code(bodies, target.gpu) : DeviceCode();
  loop::IrModule module;
  for (EntryBody& body : bodies) {
    for (const kernels::Program& program : body.programs) {
      body.memories.push_back(kernels::plan_memory(program, body.graph->typical_sizes()));
      add_host_program(module, body, body.memories.size() - 1, target.has_gpu());
    }
  }
  add_descriptor(module, bodies, parameters, device, options);
  dump_and_verify(module, target);
  // LLVM works on one core while the weights are packed on another.
  std::future<std::string> code;
  if (target.platform.format == ObjectFormat::elf)
    code = std::async(std::launch::async, [&] { return emit_code(module, target, codegen::OutputFormat::object); });

  const auto files = std::make_shared<TemporaryFiles>();
  Artifact artifact{.files = files,
                    .header_text = make_header(bodies, options.name),
                    .description = describe_library(source, bodies, parameters, options),
                    .steps = bodies[0].programs[0].steps};
  if (options.separate_parameters) {
    artifact.parameters = parameters_path.empty() ? files->path("parameters") : parameters_path;
    write_parameters(parameters, artifact.parameters,
                     source ? Packer(nlohmann::ordered_json::parse(artifact.description)).trailer() : "");
  }
  if (target.platform.format == ObjectFormat::mach_o) {
    artifact.library = build_for_macos(*files, module, artifact.description, parameters, options);
    return artifact;
  }
  const std::string data = files->path("data.o");
  write_data(data, artifact.description, parameters, options);
  const Architecture architecture = target.platform.architecture;
  artifact.library = options.linkage == Linkage::shared
                         ? codegen::link_library(*files, architecture, {files->write("code.o", code.get()), data})
                         : codegen::link_object(*files, architecture, code.get(), data);
  files->keep_only({artifact.library, artifact.parameters});
  if (options.linkage == Linkage::archive) {
    codegen::write_archive(files->path("archive"), artifact.library, options.name + "_api");
    artifact.library = files->path("archive");
  }
  return artifact;
}

}  // namespace

Artifact compile(const EntryGraphs& source, const Options& options, const std::string& parameters_path,
                 const Buffer& packed) {
  const ForkDelay delay;
  if (source.list().size() > 1 && options.code.precision == ElementType::i8)
    throw UserError("calibration covers one graph, so a library of several cannot be int8; use f32 or bf16");
  std::vector<graph::GraphPtr> graphs;
  EntryBodies bodies;
  for (const EntryGraph& entry : source.list()) {
    graph::Graph& optimized = *graphs.emplace_back(optimize(*entry.graph, options));
    bodies.push_back({entry.name, &optimized, lower_for_each_cpu(optimized, options.code)});
  }
  return build(&source, std::move(bodies), options, parameters_path, packed);
}

Artifact compile_optimized(graph::Graph& optimized, const Options& options) {
  const ForkDelay delay;
  return build(nullptr, {{kMainEntry, &optimized, lower_for_each_cpu(optimized, options.code)}}, options, {});
}

std::pair<Artifact, std::vector<kernels::Trace>> compile_traced(graph::Graph& optimized, const Options& options,
                                                                kernels::Tracing tracing) {
  const Target& here = options.code.target.chosen_here();
  Options own = options;
  if (&here != &options.code.target) own.code = options.code.for_older(here);
  const kernels::Program program = kernels::lower(optimized, own.code, tracing);
  own.code.target.older.clear();
  return {build(nullptr, {{kMainEntry, &optimized, {program}}}, own, {}), program.traces};
}

}  // namespace planish::compiler
