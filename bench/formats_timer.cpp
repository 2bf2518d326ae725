// Does one thing once through the C++ library and prints the seconds that it took. formats.py drives it.
#include <chrono>
#include <cstdio>

#include "io/bytes.h"
#include "io/quant/quant.h"
#include "io/tensors/formats.h"

namespace {

using namespace planish;

// A mapped tensor costs nothing until it is used, so reading counts only once every byte has been summed.
std::uint64_t checksum(const std::vector<NamedTensor>& tensors) {
  std::uint64_t sum = 0;
  for (const auto& [name, tensor] : tensors) {
    const Buffer& bytes = tensor.buffer();
    for (std::size_t at = 0; at + 8 <= bytes.size(); at += 8) sum += io::load<std::uint64_t>(bytes.data() + at);
  }
  return sum;
}

template <class Work>
void report_time(Work work) {
  const auto start = std::chrono::steady_clock::now();
  const auto result = work();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  fmt::print("{} {}\n", elapsed.count(), result);
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const std::string task = arguments.size() >= 2 ? arguments[0] : "";
  if (task == "read" || task == "read-unmapped") {
    report_time([&] { return checksum(io::load_tensors(arguments[1], {.map = task == "read"})); });
  } else if (task == "write" && arguments.size() == 3) {
    const std::vector<NamedTensor> tensors = io::load_tensors(arguments[1], {.map = false});
    std::remove(arguments[2].c_str());
    report_time([&] {
      io::save_tensors(arguments[2], tensors);
      return tensors.size();
    });
  } else if (task == "dequantize") {
    const HostTensor blocks = io::load_tensors(arguments[1], {.map = false}).at(0).tensor;
    report_time([&] { return io::dequantize(blocks).size(); });
  } else {
    std::fputs("usage: formats_timer read IN | read-unmapped IN | write IN OUT | dequantize IN\n", stderr);
    return 2;
  }
}
