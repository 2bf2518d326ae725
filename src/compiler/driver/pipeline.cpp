#include "compiler/driver/pipeline.h"

#include <filesystem>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/fork.h"
#include "base/usage.h"
#include "compiler/codegen/elf_object.h"
#include "compiler/codegen/elf_splice.h"
#include "compiler/codegen/link.h"
#include "compiler/codegen/object.h"
#include "compiler/codegen/parallel_emitter.h"
#include "compiler/codegen/static_library.h"
#include "compiler/driver/description.h"
#include "compiler/driver/descriptor.h"
#include "compiler/driver/dump.h"
#include "compiler/driver/header.h"
#include "compiler/driver/host_program.h"
#include "compiler/driver/packer.h"
#include "compiler/kernels/observed_lowering.h"
#include "run/description.h"

namespace planish::compiler {
namespace {

constexpr const char* kWeightsSection = ".lrodata";
/// How much of the packed weights may wait in memory for the code that precedes them in the file.
constexpr std::int64_t kPackedAheadBytes = std::int64_t{256} << 20;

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

/// The object that holds the description and, unless they go into a file of their own, a placeholder for the weights.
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
    const std::uint64_t size = codegen::placeholder_size(parameters.size());
    sections.push_back({kWeightsSection,
                        Section::Kind::large_data,
                        parameters.size() > codegen::kLargestPage ? codegen::kLargestPage : kCacheLineBytes,
                        size,
                        {parameters_symbol(options)},
                        [size](AtomicFile& file) { file.write(std::string(size, '\0')); }});
  }
  codegen::write_elf_object(path, options.code.target.platform.architecture, sections);
}

/// Links the code with the description, and gives `sink` the shared library or the object, with its weights.
void link_elf(TemporaryFiles& files, const std::vector<std::string>& code, const std::string& description,
              const Parameters& parameters, const Options& options, const io::Sink& sink) {
  const std::string data = files.path("data.o");
  write_data(data, description, parameters, options);
  const Architecture architecture = options.code.target.platform.architecture;
  std::string path;
  if (options.linkage == Linkage::shared) {
    std::vector<std::string> objects;
    objects.reserve(code.size() + 1);
    for (const std::string& part : code) objects.push_back(files.write(fmt::format("code.{}.o", objects.size()), part));
    objects.push_back(data);
    path = codegen::link_library(files, architecture, objects);
  } else {
    path = codegen::link_object(files, architecture, code, data);
  }
  const Buffer linked = map_file(path);
  if (options.separate_parameters) {
    sink(linked.bytes());
    return;
  }
  codegen::splice_section(std::string(io::as_text(linked.bytes())), kWeightsSection, parameters.size(), sink,
                          [&] { parameters.write(sink, {}); });
}

/// Returns the path of a new file, which holds what `write` gives its sink.
std::string write_temporary(TemporaryFiles& files, const std::string& name,
                            const std::function<void(const io::Sink&)>& write) {
  AtomicFile file(files.path(name), AtomicFile::Durability::unsynced);
  write([&](io::Bytes piece) { file.write(piece); });
  file.commit();
  return files.path(name);
}

codegen::ParallelEmitter make_emitter(const Options& options) {
  return {options.name + "_api", options.code.target, {kCreateModelFunction}};
}

/// Lowers a library's only graph. LLVM starts on its first kernels while the later ones are generated, unless some of
/// the work is for a GPU, for older CPUs or for macOS.
std::vector<kernels::Program> lower_into(codegen::ParallelEmitter& emitter, graph::Graph& optimized,
                                         const Options& options) {
  const Target& target = options.code.target;
  if (target.has_gpu() || !target.older.empty() || target.platform.format != ObjectFormat::elf)
    return lower_for_each_cpu(optimized, options.code);
  std::vector<kernels::Program> programs;
  programs.push_back(kernels::lower_observed(optimized, options.code, [&](const loop::Function& kernel) {
    loop::verify(kernel);
    emitter.add_early(kernel);
  }));
  return programs;
}

/// Without the `source` of the bodies, the library gets no recipe.
Artifact build(const EntryGraphs* source, EntryBodies bodies, codegen::ParallelEmitter& emitter, const Options& options,
               const std::string& parameters_path, const Buffer& packed = {}, const io::Sink& library_sink = {}) {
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
  // LLVM works on the other cores while this one packs the weights.
  const bool is_elf = target.platform.format == ObjectFormat::elf;
  if (is_elf) emitter.add_rest(std::exchange(module, {}));

  const auto files = std::make_shared<TemporaryFiles>();
  Artifact artifact{.files = files,
                    .header_text = make_header(bodies, options.name),
                    .description = describe_library(source, bodies, parameters, options),
                    .steps = bodies[0].programs[0].steps};
  if (options.separate_parameters) {
    artifact.parameters = parameters_path.empty() ? files->path("parameters") : parameters_path;
    // Whoever discards the weights wants only the code, and need not wait for gigabytes to be packed.
    if (artifact.parameters != "/dev/null") {
      write_parameters(parameters, artifact.parameters,
                       source ? Packer(nlohmann::ordered_json::parse(artifact.description)).trailer() : "");
    }
  }
  if (is_elf && !options.separate_parameters) parameters.pack_ahead(kPackedAheadBytes);
  const auto link = [&](const io::Sink& sink) {
    link_elf(*files, emitter.finish(), artifact.description, parameters, options, sink);
  };
  const io::Sink counted_sink = [&](io::Bytes piece) {
    library_sink(piece);
    artifact.library_bytes += piece.size();
  };
  if (!is_elf) {
    artifact.library = build_for_macos(*files, module, artifact.description, parameters, options);
  } else if (options.linkage == Linkage::archive) {
    artifact.library = files->path("archive");
    codegen::write_archive(artifact.library, write_temporary(*files, "whole", link), options.name + "_api");
  } else if (library_sink) {
    link(counted_sink);
  } else {
    artifact.library = write_temporary(*files, "whole", link);
  }
  if (library_sink && !artifact.library.empty()) counted_sink(map_file(std::exchange(artifact.library, {})).bytes());
  if (!library_sink) artifact.library_bytes = std::filesystem::file_size(artifact.library);
  files->keep_only({artifact.library, artifact.parameters});
  return artifact;
}

}  // namespace

Artifact compile(const EntryGraphs& source, const Options& options, const std::string& parameters_path,
                 const Buffer& packed, const io::Sink& library_sink) {
  const ForkDelay delay;
  if (source.list().size() > 1 && options.code.precision == ElementType::i8)
    throw UserError("calibration covers one graph, so a library of several cannot be int8; use f32 or bf16");
  std::vector<graph::GraphPtr> graphs;
  EntryBodies bodies;
  codegen::ParallelEmitter emitter = make_emitter(options);
  for (const EntryGraph& entry : source.list()) {
    graph::Graph& optimized = *graphs.emplace_back(optimize(*entry.graph, options));
    bodies.push_back({entry.name, &optimized,
                      source.list().size() == 1 ? lower_into(emitter, optimized, options)
                                                : lower_for_each_cpu(optimized, options.code)});
  }
  return build(&source, std::move(bodies), emitter, options, parameters_path, packed, library_sink);
}

Artifact compile_optimized(graph::Graph& optimized, const Options& options) {
  const ForkDelay delay;
  codegen::ParallelEmitter emitter = make_emitter(options);
  return build(nullptr, {{kMainEntry, &optimized, lower_into(emitter, optimized, options)}}, emitter, options, {});
}

std::pair<Artifact, std::vector<kernels::Trace>> compile_traced(graph::Graph& optimized, const Options& options,
                                                                kernels::Tracing tracing) {
  const ForkDelay delay;
  const Target& here = options.code.target.chosen_here();
  Options own = options;
  if (&here != &options.code.target) own.code = options.code.for_older(here);
  const kernels::Program program = kernels::lower(optimized, own.code, tracing);
  own.code.target.older.clear();
  codegen::ParallelEmitter emitter = make_emitter(own);
  return {build(nullptr, {{kMainEntry, &optimized, {program}}}, emitter, own, {}), program.traces};
}

}  // namespace planish::compiler
