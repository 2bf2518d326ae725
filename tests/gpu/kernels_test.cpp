// OpenCL runs on whatever device it has, and CUDA and Metal on stand-ins. With PLANISH_REAL_GPUS, each kind that has a
// device runs on that.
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
    const Buffer log = map_file(folder_.path("log"));
    const std::string_view text(reinterpret_cast<const char*>(log.data()), log.size());
    EXPECT_EQ(text.substr(std::min(text.find("\nleft "), text.size())).substr(0, 200), "");
  }

  static DeviceKind device() { return options().target.gpu.kind; }

  void check(const GpuCase& tried) const {
    SCOPED_TRACE(tried.name);
    const Case made = tried.make(device());
    kernels::KernelOptions chosen = options();
    chosen.exact = tried.is_exact;
    const compiler::Artifact artifact = compiler::compile(*made.graph, {chosen});
    for (const std::string& algorithm : tried.algorithms)
      EXPECT_NE(artifact.description.find(algorithm), std::string::npos) << "no step uses " << algorithm;
    if (device() == DeviceKind::cuda) check_machine_code(tried.name);
    std::vector<NamedTensor> outputs;
    ASSERT_NO_THROW(outputs = run_guarded(artifact, chosen.target, made, how_));
    for (const verify::OutputComparison& output :
         verify::compare_with_reference(*tried.make(DeviceKind::cpu).graph, made.inputs, outputs))
      EXPECT_LE(output.error, tried.tolerance)
          << output.name << '[' << output.worst_element << "] is " << output.actual << ", not " << output.expected;
  }

 private:
  void check_machine_code(const std::string& name) const {
    for (const int architecture : options().target.gpu.architectures) {
      const std::string command = fmt::format("'{}' -c '{}/kernels.sm_{}.cubin' > '{}'", PLANISH_NVDISASM,
                                              folder_.path("dump"), architecture, folder_.path("code"));
      ASSERT_EQ(std::system(command.c_str()), 0) << command;  // NOLINT(bugprone-command-processor)
      const Buffer listing = map_file(folder_.path("code"));
      const std::string_view code(reinterpret_cast<const char*>(listing.data()), listing.size());
      EXPECT_EQ(code.find(" HMMA.16816.F32") != std::string_view::npos, name.ends_with("f16_products"));
      // A spill is a store to local memory. CUDA's own sine keeps a table there.
      EXPECT_TRUE(name == "numbers" || code.find(" STL") == std::string_view::npos);
    }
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

TEST_P(Gpus, VendorsAgreeWithTheInterpreter) {
  for (const GpuCase& tried : vendor_cases()) check(tried);
}

TEST_P(Gpus, RandomNetworksAgreeWithTheInterpreter) {
  for (const std::uint64_t seed : seeds(12)) check(random_case(seed));
}

INSTANTIATE_TEST_SUITE_P(, Gpus, testing::ValuesIn(gpu_targets()), target_test_name);

}  // namespace planish::test
