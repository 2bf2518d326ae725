#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>

#include "base/file.h"
#include "compiler/driver/small_model.h"
#include "run/library.h"
#include "support/guarded_run.h"

namespace planish::test {
namespace {

std::string message_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const UserError& error) {
    return error.what();
  }
  return "no error";
}

std::ptrdiff_t count_threads() { return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}); }

}  // namespace

TEST(Library, IsTheSameEveryTime) {
  const compiler::Artifact first = compiler::compile(*small_model().graph, {});
  const compiler::Artifact second = compiler::compile(*small_model().graph, {});
  EXPECT_TRUE(std::ranges::equal(map_file(first.library).bytes(), map_file(second.library).bytes()));
}

TEST(Library, TakesNewWeightsForTheSameGraphAndNoOthers) {
  const compiler::Options separate{.separate_parameters = true};
  const compiler::Artifact code = compiler::compile(*small_model(1).graph, separate);
  const Case retrained = small_model(2);
  const compiler::Artifact weights = compiler::compile(*retrained.graph, separate);
  const run::Library library(code.library, weights.parameters);
  run::Session session(library);
  EXPECT_LT(error_of_run(session, retrained, retrained.inputs), 1e-5);

  const auto refusal = [&](const std::string& parameters) {
    return message_of([&] { run::Library(code.library, parameters); });
  };
  EXPECT_EQ(refusal(""), "this library holds no weights; give it its parameter file");
  EXPECT_EQ(refusal(code.library), "the parameters are not a Planish parameter file");
  EXPECT_EQ(refusal(compiler::compile(*random_network(1).graph, separate).parameters),
            "the parameters were packed for another model, target or set of options");
  std::filesystem::resize_file(code.parameters, 100);
  EXPECT_TRUE(refusal(code.parameters).starts_with("the parameters are truncated: 100 of"));
}

TEST(Library, OptimizedForSizeHoldsNoPadding) {
  Case made(0);
  made.output(made.conv(made.input({1, 16, 16, 1024}), 64 * 3, graph::Window::square(2, 3, 1, 1), 64));
  made.output(made.conv(made.input({1, 16, 16, 64}), 65, graph::Window::square(2, 3, 1, 1)));
  const compiler::Options options{.code = {.target = find_target("native"), .small = true},
                                  .separate_parameters = true};
  const std::uintmax_t weights = std::uintmax_t{4} * 9 * (16 * 64 * 3 + 64 * 65);
  // The file ends with its directory, the directory's length, a version and a magic number.
  const compiler::Artifact artifact = compiler::compile(*made.graph, options);
  const Buffer file = run::map_parameters(artifact.parameters);
  constexpr std::size_t kTrailerBytes = 24;
  std::uint64_t directory = 0;
  std::memcpy(&directory, file.data() + file.size() - kTrailerBytes, sizeof directory);
  EXPECT_LT(file.size() - kTrailerBytes - directory, weights + 1024);
  EXPECT_LT(directory, 2048U);
}

TEST(Library, NamesTheFeaturesThatAnOlderCpuLacks) {
  const Case model = small_model();
  const Target target = find_target("x86-64-v4");
  const compiler::Artifact artifact = compiler::compile(*model.graph, {{target}});
  const std::string message = message_of([&] { run_guarded(artifact, target, model, {.emulated_cpu = "Nehalem"}); });
  EXPECT_NE(message.find("this CPU lacks avx avx2 fma f16c bmi bmi2 avx512f"), std::string::npos) << message;
}

TEST(Library, AsksOnlyForTheFeaturesOfItsOldestCpu) {
  const Case model = small_model();
  const Target target = find_target("x86-64-v3,x86-64-v4");
  const compiler::Artifact artifact = compiler::compile(*model.graph, {{target}});
  const std::string message = message_of([&] { run_guarded(artifact, target, model, {.emulated_cpu = "IvyBridge"}); });
  EXPECT_NE(message.find("this CPU lacks avx2 fma bmi bmi2, which"), std::string::npos) << message;
}

TEST(Library, ItsCpusNeedNotFormAChain) {
  const Case model = small_model();
  const Target target = find_target("x86-64-v4,x86-64-v3-vnni");
  EXPECT_EQ(target.name, "x86-64-v3-vnni,x86-64-v4");
  EXPECT_EQ(target.common_features(), find_target("x86-64-v3").features);
  const compiler::Artifact artifact = compiler::compile(*model.graph, {{target}});
  const std::string message = message_of([&] { run_guarded(artifact, target, model, {.emulated_cpu = "Haswell"}); });
  EXPECT_NE(message.find("this CPU lacks avxvnni, which"), std::string::npos) << message;
}

TEST(Library, LeavesNoThreadBehindAndSurvivesFork) {
  const Case model = small_model();
  const compiler::Artifact artifact = compiler::compile(*model.graph, {});
  const auto in_child = [](const std::function<bool()>& check) {
    const pid_t child = fork();
    if (child == 0) _exit(check() ? 0 : 1);
    int status = -1;
    waitpid(child, &status, 0);
    return status == 0;
  };
  // A joined thread's entry in /proc lingers for a moment.
  const auto threads_settle_at = [](std::ptrdiff_t count) {
    for (int tries = 0; tries < 5000 && count_threads() != count; ++tries) usleep(1000);
    return count_threads() == count;
  };
  EXPECT_TRUE(in_child([&] {
    for (int round = 0; round < 10; ++round) {
      const run::Library library(artifact.library);
      run::Session session(library, 3);
      const auto runs_on_three_threads = [&] {
        return error_of_run(session, model, model.inputs) < 1e-5 && threads_settle_at(3);
      };
      if (!runs_on_three_threads() || !in_child(runs_on_three_threads)) return false;
    }
    return threads_settle_at(1) && in_child([] { return true; });
  }));
}

TEST(Library, RefusesATruncatedFile) {
  const compiler::Artifact artifact = compiler::compile(*small_model().graph, {});
  for (const std::uintmax_t size : {std::filesystem::file_size(artifact.library) - 1, 5000UL, 10UL}) {
    std::filesystem::resize_file(artifact.library, size);
    EXPECT_NE(message_of([&] { const run::Library library(artifact.library); }).find("truncated"), std::string::npos);
  }
}

}  // namespace planish::test
