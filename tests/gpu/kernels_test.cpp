// OpenCL runs on whatever device it has, and CUDA and Metal on stand-ins. With PLANISH_REAL_GPUS, each kind that has a
// device runs on that. PLANISH_CASE keeps only the cases that have it in their names, and STAND_IN_ARCHITECTURE only
// one of CUDA's architectures.
#include "base/text.h"
#include "support/gpu_cases.h"
#include "support/guarded_run.h"
#include "support/seeds.h"
#include "verify/compare.h"

namespace planish::test {
namespace {

std::vector<std::string> gpu_targets() {
  if (!std::getenv("PLANISH_REAL_GPUS")) return split(PLANISH_GPU_TARGETS, ' ');
  std::vector<std::string> names;
  for (const DeviceKind kind : kGpuKinds) {
    if (find_target(name_of(kind)).runs_here()) names.emplace_back(name_of(kind));
  }
  return names;
}

std::string contents_of(const std::string& path) {
  const Buffer bytes = map_file(path);
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

bool mentions(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

/// Until its ACQBULK, a kernel of sm_90 runs beside the one ahead of it, so it may only read what never changes.
void check_nothing_precedes_the_wait(const std::string& listing) {
  std::string waiting;
  for (const std::string& line : split(listing, '\n')) {
    if (line.starts_with(".text.kernel_")) {
      EXPECT_EQ(waiting, "") << "it never waits";
      waiting = line;
    }
    if (mentions(line, " ACQBULK")) waiting.clear();
    const bool stores = mentions(line, " STG") || mentions(line, " ST.");
    const bool loads = (mentions(line, " LDG.") && !mentions(line, ".CONSTANT")) || mentions(line, " LD.");
    EXPECT_FALSE(!waiting.empty() && (stores || loads)) << waiting << line;
  }
  EXPECT_EQ(waiting, "") << "it never waits";
  EXPECT_TRUE(mentions(listing, ".text.kernel_"));
}

/// Takes candidate `number` of each layer's tiles, counting round, and draws the knobs that depend on those.
kernels::Tuning other_knobs(const graph::Graph& graph, kernels::KernelOptions options, std::size_t number) {
  Random random(number);
  const graph::GraphPtr optimized = compiler::optimize(graph, {options});
  for (const bool is_tile : {true, false}) {
    const kernels::Program program = kernels::lower(*optimized, options);
    for (const kernels::Step& step : program.steps) {
      for (const auto& [name, chosen, values] : step.knobs) {
        if (name.ends_with("tile") != is_tile) continue;
        options.tuning[step.layer][name] =
            is_tile ? values[5 * number % values.size()] : values[random.below(std::ssize(values))];
      }
    }
  }
  return options.tuning;
}

class Gpus : public OnEachTarget {
 protected:
  void SetUp() override {
    setenv("PLANISH_NVRTC", PLANISH_NVRTC, 0);
    AtomicFile(folder_.path("log")).commit();
    if (device() == DeviceKind::cuda) setenv("PLANISH_DUMP", folder_.path("dump").c_str(), 1);
    if (std::getenv("PLANISH_REAL_GPUS") || device() == DeviceKind::opencl) return;
    const std::string libraries = device() == DeviceKind::cuda ? "device cuda cublas cudnn" : "device objc metal mps";
    how_.environment = fmt::format(
        "LD_LIBRARY_PATH='{}' LD_PRELOAD='{}' STAND_IN_LOG='{}'", PLANISH_STAND_INS,
        join(split(libraries, ' '), " ", [](const std::string& name) { return "libstand_in_" + name + ".so"; }),
        folder_.path("log"));
  }

  void TearDown() override {
    if (device() == DeviceKind::cuda) unsetenv("PLANISH_DUMP");
    if (how_.environment.empty()) return;
    const std::string text = contents_of(folder_.path("log"));
    EXPECT_EQ(text.substr(std::min(text.find("\nleft "), text.size())).substr(0, 200), "");
  }

  static DeviceKind device() { return options().target.gpu.kind; }

  /// Unless `variant` is 0, the knobs are not those that the generators would choose.
  void check(const GpuCase& tried, std::size_t variant = 0) const {
    if (const char* only = std::getenv("PLANISH_CASE"); only && !mentions(tried.name, only)) return;
    SCOPED_TRACE(tried.name);
    if (device() != DeviceKind::cuda || std::getenv("PLANISH_REAL_GPUS")) {
      check(tried, options().target, {0}, variant);
      return;
    }
    const char* chosen = std::getenv("STAND_IN_ARCHITECTURE");
    const int first = chosen ? std::stoi(chosen) : kHopper;
    check(tried, find_target(fmt::format("cuda-sm_{}", first)), {first}, variant);
    // NVRTC takes most of the time, so older GPUs get only the cases that have other instructions there.
    const std::string source = contents_of(folder_.path("dump/kernels.cu"));
    Target older = options().target;
    older.gpu.architectures = {75, 80};
    if (!chosen && variant == 0 && (mentions(source, "__CUDA_ARCH__ >= 800") || mentions(source, "__CUDA_ARCH_FEAT")))
      check(tried, older, older.gpu.architectures, variant);
  }

 private:
  /// Compiles once, and runs with CUDA's stand-in as each of `architectures`.
  void check(const GpuCase& tried, const Target& target, const std::vector<int>& architectures,
             std::size_t variant) const {
    const Case made = tried.make(device());
    kernels::KernelOptions chosen{target};
    chosen.exact = tried.is_exact;
    if (variant > 0) chosen.tuning = other_knobs(*made.graph, chosen, variant);
    const compiler::Artifact artifact = compiler::compile(*made.graph, {chosen});
    for (const std::string& algorithm : tried.algorithms)
      EXPECT_TRUE(mentions(artifact.description, algorithm)) << "no step uses " << algorithm;
    // The assembler gets this instruction wrong for -32768. Other cases may have it where only the low bits count.
    if (device() == DeviceKind::cuda && tried.name == "numbers")
      EXPECT_FALSE(mentions(contents_of(folder_.path("dump/kernels.ptx")), "neg.s16"));
    for (const int architecture : target.gpu.architectures) check_machine_code(tried.name, architecture);
    for (const int architecture : architectures) {
      GuardedRun how = how_;
      if (architecture != 0) how.environment += fmt::format(" STAND_IN_ARCHITECTURE={}", architecture);
      SCOPED_TRACE(architecture == 0 ? target.name : fmt::format("{} as sm_{}", target.name, architecture));
      std::vector<NamedTensor> outputs;
      ASSERT_NO_THROW(outputs = run_guarded(artifact, target, made, how));
      for (const verify::OutputComparison& output :
           verify::compare_with_reference(*tried.make(DeviceKind::cpu).graph, made.inputs, outputs))
        EXPECT_LE(output.error, tried.tolerance)
            << output.name << '[' << output.worst_element << "] is " << output.actual << ", not " << output.expected;
    }
  }

  void check_machine_code(const std::string& name, int architecture) const {
    SCOPED_TRACE(fmt::format("the machine code for sm_{}", architecture));
    const std::string command = fmt::format("'{}' -c '{}/kernels.sm_{}.cubin' > '{}'", PLANISH_NVDISASM,
                                            folder_.path("dump"), architecture, folder_.path("code"));
    ASSERT_EQ(std::system(command.c_str()), 0) << command;  // NOLINT(bugprone-command-processor)
    const std::string code = contents_of(folder_.path("code"));
    const bool has_tensor_instructions =
        mentions(code, " HGMMA.") || mentions(code, architecture < 80 ? " HMMA.1688.F32" : " HMMA.16816.F32");
    // Turing's tensor cores have no bf16.
    if (name.ends_with("f16_products"))
      EXPECT_EQ(has_tensor_instructions, architecture >= 80 || !name.ends_with("bf16_products"));
    // A spill is a store to local memory. CUDA's own sine keeps a table there.
    EXPECT_TRUE(name == "numbers" || !mentions(code, " STL"));
    // The assembler may have lost a negation in a signed extremum of three.
    EXPECT_FALSE(mentions(code, " VIMNMX3 ") || mentions(code, " VIMNMX3.S") || mentions(code, " VIMNMX3.RELU"));
    if (architecture >= kHopper) check_nothing_precedes_the_wait(code);
  }

  TemporaryFolder folder_;
  GuardedRun how_;
};

}  // namespace

TEST_P(Gpus, EveryGeneratorAgreesWithTheInterpreter) {
  for (const GpuCase& tried : kernel_cases()) {
    if (tried.needs_doubles && !options().target.gpu.has_doubles) {
      EXPECT_THROW(compiler::compile(*tried.make(device()).graph, {options()}), UserError);
    } else {
      check(tried);
    }
  }
}

TEST_P(Gpus, EveryTilingAgreesWithTheInterpreter) {
  for (const GpuCase& tried : tile_cases()) {
    for (const std::uint64_t variant : seeds(device() == DeviceKind::cuda ? 4 : 2)) check(tried, variant);
  }
}

TEST_P(Gpus, RandomProductsAgreeWithTheInterpreter) {
  for (const std::uint64_t seed : seeds(8)) check(random_products(seed), seed);
}

TEST_P(Gpus, RandomIntegerArithmeticAgreesWithTheInterpreter) {
  for (const std::uint64_t seed : seeds(1)) check(random_integers(seed));
}

TEST_P(Gpus, VendorsAgreeWithTheInterpreter) {
  for (const GpuCase& tried : vendor_cases()) check(tried);
}

TEST_P(Gpus, RandomNetworksAgreeWithTheInterpreter) {
  for (const std::uint64_t seed : seeds(12)) check(random_case(seed));
}

INSTANTIATE_TEST_SUITE_P(, Gpus, testing::ValuesIn(gpu_targets()), target_test_name);

}  // namespace planish::test
