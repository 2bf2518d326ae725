#include "support/guarded_run.h"

#include <set>
#include <tuple>

#include "base/file.h"
#include "base/text.h"

#include "verify/compare.h"

namespace planish::test {
namespace {

std::string make_request(const std::string& library, const std::vector<NamedTensor>& inputs, const GuardedRun& how) {
  std::string request;
  const auto add_number = [&](std::int64_t number) {
    request.append(reinterpret_cast<const char*>(&number), sizeof number);
  };
  add_number(std::ssize(library) + 1);
  request.append(library).push_back('\0');
  add_number(how.threads);
  add_number(how.guard_before ? 1 : 0);
  for (const auto& [name, tensor] : inputs) {
    std::ranges::for_each(tensor.shape(), add_number);
    add_number(std::ssize(tensor.buffer().bytes()));
    request.append(reinterpret_cast<const char*>(tensor.buffer().data()), tensor.buffer().size());
  }
  return request;
}

/// Whether the target runs here with the help of avx_vnni.c, and not without.
bool traps_avx_vnni(const Target& target) {
  return target.oldest().has("avxvnni") && !target.runs_here() && find_target("x86-64-v3").runs_here();
}

std::string driver_command(const Target& target, const GuardedRun& how) {
  const std::string_view architecture = name_of(target.platform.architecture);
  std::string driver = fmt::format("'{}/driver_{}'", PLANISH_DRIVER_FOLDER, architecture);
  if (target.has_gpu()) return how.environment + " " + driver;
  if (target.runs_here() && how.emulated_cpu.empty()) return driver;
  if (traps_avx_vnni(target) && how.emulated_cpu.empty())
    return fmt::format("LD_PRELOAD='{}/avx_vnni.so' {}", PLANISH_DRIVER_FOLDER, driver);
  const std::string root = target.loads_here() ? "/" : fmt::format("/usr/{}-linux-gnu", architecture);
  return fmt::format("qemu-{} -cpu {} -L {} {}", architecture, how.emulated_cpu.empty() ? "max" : how.emulated_cpu,
                     root, driver);
}

std::string text_of(const std::string& path) {
  const Buffer contents = map_file(path);
  return {reinterpret_cast<const char*>(contents.data()), contents.size()};
}

/// Copies a library to `path`, with AVX-VNNI struck from the features that it checks for.
std::string without_check_for_avx_vnni(const std::string& library, const std::string& path) {
  std::string bytes = text_of(library);
  constexpr std::string_view kFeature = ",avxvnni";
  for (std::size_t at = bytes.find(kFeature); at != std::string::npos; at = bytes.find(kFeature))
    bytes.replace(at, kFeature.size(), ",avx,avx");
  AtomicFile copy(path);
  copy.write(bytes);
  copy.commit();
  return path;
}

}  // namespace

std::vector<NamedTensor> run_guarded(const compiler::Artifact& artifact, const Target& target, const Case& test_case,
                                     const GuardedRun& how) {
  return run_guarded(artifact, target, *test_case.graph, test_case.inputs, how);
}

std::vector<NamedTensor> run_guarded(const compiler::Artifact& artifact, const Target& target,
                                     const graph::Graph& graph, const std::vector<NamedTensor>& inputs,
                                     const GuardedRun& how) {
  const TemporaryFolder folder;
  const std::string library = traps_avx_vnni(target) && how.emulated_cpu.empty()
                                  ? without_check_for_avx_vnni(artifact.library, folder.path("model.so"))
                                  : artifact.library;
  AtomicFile request(folder.path("request"));
  request.write(make_request(library, inputs, how));
  request.commit();
  const std::string command = fmt::format("{} < '{}' > '{}' 2> '{}'", driver_command(target, how),
                                          folder.path("request"), folder.path("reply"), folder.path("errors"));
  if (const int status = std::system(command.c_str())) {  // NOLINT(bugprone-command-processor)
    throw UserError("the run ended with status {}: {}", status, text_of(folder.path("errors")));
  }
  const Buffer reply = map_file(folder.path("reply"));
  std::size_t position = 0;
  const auto take = [&](ElementType dtype, const Extents& shape) {
    position += byte_size(dtype, shape);
    return HostTensor(dtype, shape, reply.slice(position - byte_size(dtype, shape), byte_size(dtype, shape)));
  };
  std::vector<NamedTensor> outputs;
  for (const auto& [name, value] : graph.outputs()) {
    const HostTensor shape = take(ElementType::i64, {value.rank()});
    outputs.push_back(
        {name, take(value.dtype(), {shape.values<std::int64_t>().begin(), shape.values<std::int64_t>().end()})});
  }
  return outputs;
}

testing::AssertionResult agrees_with_interpreter(const Case& test_case, const kernels::KernelOptions& options,
                                                 double tolerance, const std::vector<std::string>& algorithms) {
  const auto failure = [&](const std::string& reason) {
    return testing::AssertionFailure() << reason << '\n' << print(*test_case.graph);
  };
  try {
    const compiler::Artifact artifact = compiler::compile(*test_case.graph, {options});
    const std::string library = algorithms.empty() ? "" : text_of(artifact.library);
    for (const std::string& algorithm : algorithms) {
      if (library.find(algorithm) == std::string::npos) return failure("no step uses " + algorithm);
    }
    const std::vector<NamedTensor> outputs = run_guarded(artifact, options.target, test_case);
    for (const verify::OutputComparison& output :
         verify::compare_with_reference(*test_case.graph, test_case.inputs, outputs)) {
      if (output.error <= tolerance) continue;
      return failure(fmt::format("{}[{}] is {}, not {}: error {}", output.name, output.worst_element, output.actual,
                                 output.expected, output.error));
    }
    const std::vector<NamedTensor> threaded = run_guarded(artifact, options.target, test_case, {3, true});
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (std::ranges::equal(outputs[i].tensor.buffer().bytes(), threaded[i].tensor.buffer().bytes())) continue;
      return failure(outputs[i].name + " depends on the number of threads");
    }
  } catch (const std::exception& error) {
    return failure(error.what());
  }
  return testing::AssertionSuccess();
}

std::vector<std::string> testable_targets(ElementType operands) {
  // Sanitisers see only the compiler, and not the code that it generates, so they need fewer targets: one for each
  // shape of instruction that the generators treat in a way of its own.
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
  constexpr bool kIsSanitized = true;
#else
  constexpr bool kIsSanitized = false;
#endif
  if (kIsSanitized && operands == ElementType::f32) return {find_target("native").name};
  std::vector<std::string> names;
  std::set<std::tuple<Architecture, int, const MultiplyInstruction*>> seen;
  std::set<std::tuple<int, ElementType, ElementType>> shapes;
  for (const Target& cpu : known_targets()) {
    if (cpu.platform.system != kHostPlatform.system) continue;
    if (operands == ElementType::i16 && !cpu.multiplies_words()) continue;
    const MultiplyInstruction& fastest = cpu.fastest_instruction(operands);
    if (kIsSanitized && !shapes.emplace(fastest.m, fastest.left, fastest.accumulator).second) continue;
    if (seen.emplace(cpu.platform.architecture, cpu.vector_bytes, &fastest).second) names.push_back(cpu.name);
  }
  // Zen 5 has the instructions of others, but multiplies integers in pairs.
  if (kHostPlatform.architecture == Architecture::x86_64 &&
      (operands == ElementType::i8 || operands == ElementType::i16))
    names.emplace_back("x86-64-zen5");
  return names;
}

void OnEachTarget::SetUp() {
  const Target target = find_target(GetParam());
  const bool qemu_lacks_it = target.has("avx512f") || (target.has("avxvnni") && !traps_avx_vnni(target));
  if (!target.runs_here() && qemu_lacks_it) GTEST_SKIP() << "neither this CPU nor qemu can run " << target.name;
}

std::string target_test_name(const testing::TestParamInfo<std::string>& info) { return c_identifier(info.param); }

}  // namespace planish::test
