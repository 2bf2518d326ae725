// Compiles kernels for the CPU, and runs each of a block's threads as a fibre.
#include <dlfcn.h>
#include <ucontext.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

#include "base/half.h"
#include "stand_ins/device.h"
#include "stand_ins/languages/thread.h"

uint3 stand_in_block;
uint3 stand_in_thread;

namespace stand_in {
namespace {

constexpr std::size_t kStackBytes = 1 << 16;
constexpr int kFinished = 0;

struct Fibre {
  ucontext_t context;
  uint3 thread;
  int barrier;
  std::array<unsigned, 6> words;
  std::vector<char> stack = std::vector<char>(kStackBytes);
};

struct Block {
  Program::Kernel kernel;
  void* const* arguments;
  ucontext_t scheduler;
  std::vector<Fibre> fibres = std::vector<Fibre>(1024);
  std::size_t current;
};

Block& block() {
  static Block running;
  return running;
}

void run_fibre() {
  block().kernel(block().arguments);
  block().fibres[block().current].barrier = kFinished;
}

/// Every other block goes backwards, so that a missing barrier shows whichever way the data flows.
void run_block(Size size, bool backwards) {
  const std::size_t count = std::size_t{size[0]} * size[1] * size[2];
  std::vector<Fibre>& fibres = block().fibres;
  for (unsigned i = 0; i < count; ++i) {
    Fibre& fibre = fibres[i];
    if (!fibre.context.uc_link) getcontext(&fibre.context);
    fibre.context.uc_stack = {fibre.stack.data(), 0, kStackBytes};
    fibre.context.uc_link = &block().scheduler;
    fibre.thread = {i % size[0], i / size[0] % size[1], i / size[0] / size[1]};
    makecontext(&fibre.context, run_fibre, 0);
  }
  do {
    for (std::size_t i = 0; i < count; ++i) {
      Fibre& fibre = fibres[block().current = backwards ? count - 1 - i : i];
      stand_in_thread = fibre.thread;
      swapcontext(&block().scheduler, &fibre.context);
    }
    for (std::size_t i = 1; i < count; ++i) {
      if (fibres[i].barrier != fibres[0].barrier) fail("a block's threads are not at the same barrier");
    }
  } while (fibres[0].barrier != kFinished);
}

/// Adds an entry for each kernel, and does what no macro can.
std::string as_cpp(const std::string& source) {
  std::string text;
  std::string entries;
  std::istringstream lines(source);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("  threadgroup ") && line.ends_with("(16)));")) line.insert(0, "static");
    if (line.starts_with("  asm("))
      line = "  warp_product(#type, d0, d1, d2, d3, a0, a1, a2, a3, b0, b1) IGNORE(" + line.substr(6);
    const std::size_t name = line.find(" kernel_");
    if (name != std::string::npos && line.ends_with(") {") && !line.starts_with(' ')) {
      entries += fmt::format("extern \"C\" void run_{0}(void* const* arguments) {{ run_kernel({0}, arguments); }}\n",
                             line.substr(name + 1, line.find('(', name) - name - 1));
    }
    text += line + '\n';
  }
  return text + entries;
}

}  // namespace

Program::Program(const std::string& source, const std::string& language) {
  std::string folder = std::filesystem::temp_directory_path() / "stand_in_XXXXXX";
  require(mkdtemp(folder.data()), "cannot make a folder");
  std::ofstream(folder + "/kernels.cpp") << "#include <" << language << ">\n" << as_cpp(source);
  const std::string command = fmt::format(
      "env -u LD_PRELOAD '{0}' -x c++ -std=c++14 -O0 -w -ffp-contract=off "
      "-fsanitize=signed-integer-overflow,shift,bounds,alignment "
      "-fsanitize-trap=all -shared -fPIC -I '{1}' '{2}/kernels.cpp' -lm -o '{2}/kernels.so'",
      STAND_IN_COMPILER, STAND_IN_LANGUAGES, folder);
  require(std::system(command.c_str()) == 0, "the kernels do not compile");  // NOLINT(bugprone-command-processor)
  library_ = dlopen((folder + "/kernels.so").c_str(), RTLD_NOW);
  if (!library_) fail(dlerror());
  std::filesystem::remove_all(folder);
}

Program::Kernel Program::find(const std::string& name) const {
  return reinterpret_cast<Kernel>(dlsym(library_, ("run_" + name).c_str()));
}

void launch(Program::Kernel kernel, void* const* arguments, Size blocks, Size threads) {
  const std::uint64_t count = std::uint64_t{blocks[0]} * blocks[1] * blocks[2];
  const std::uint64_t size = std::uint64_t{threads[0]} * threads[1] * threads[2];
  require(count > 0 && size > 0 && size <= block().fibres.size(), "a launch is empty, or its blocks are too large");
  block().kernel = kernel;
  block().arguments = arguments;
  with_memory([&] {
    for (unsigned i = 0; i < count; ++i) {
      stand_in_block = {i % blocks[0], i / blocks[0] % blocks[1], i / blocks[0] / blocks[1]};
      run_block(threads, i % 2 == 1);
    }
  });
}

}  // namespace stand_in

void stand_in_barrier(int line) {
  stand_in::Fibre& fibre = stand_in::block().fibres[stand_in::block().current];
  fibre.barrier = line;
  swapcontext(&fibre.context, &stand_in::block().scheduler);
}

// The fragments of mma.m16n8k16 in the PTX manual.
void stand_in_warp_product(const char* type, float* const* sums, const unsigned* words) {
  const std::size_t lane = stand_in::block().current % 32;
  stand_in::Fibre* warp = &stand_in::block().fibres[stand_in::block().current - lane];
  std::copy_n(words, 6, warp[lane].words.begin());
  stand_in_barrier(-1);
  const auto number = [&](std::size_t group, std::size_t word, std::size_t k) {
    const auto bits = static_cast<std::uint16_t>(warp[4 * group + k % 8 / 2].words[word] >> 16 * (k % 2));
    return std::string_view(type) == "bf16" ? planish::bf16_to_f32(bits) : planish::f16_to_f32(bits);
  };
  for (std::size_t i = 0; i < 4; ++i) {
    for (std::size_t k = 0; k < 16; ++k)
      *sums[i] += number(lane / 4, i / 2 + k / 8 * 2, k) * number(lane % 4 * 2 + i % 2, 4 + k / 8, k);
  }
  stand_in_barrier(-2);
}
