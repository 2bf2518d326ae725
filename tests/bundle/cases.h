// What a bundle holds. Each case has a folder, KIND/NAME, with:
//   0.so, 1.so...  the library as the compiler would make it, and then its candidates, all without their weights
//   kernels.cu     the source of 0.so, or kernels.cl
//   case.json      what run.py needs to know, and the knobs that each candidate sets
#pragma once

#include <optional>

#include "bundle/llama.h"
#include "support/gpu_cases.h"

namespace planish::test {

struct BundledCase {
  enum class Check : std::uint8_t {
    none,
    whole,     ///< Every output against the interpreter's.
    sampled,   ///< The case is one product of its two inputs, too large for the interpreter.
    decoding,  ///< A prompt and then single tokens, against the interpreter's logits.
    pytorch,   ///< By with_pytorch.py. The library holds its weights.
  };

  GpuCase of;
  Check check = Check::whole;
  bool is_timed = false;
  bool needs_cuda = false;
  std::string target = {};  ///< In place of the bundle's.
  std::optional<LlamaShape> llama = {};
};

/// The speed goals come first. With `names`, only those cases; throws UserError for one that is unknown.
std::vector<BundledCase> bundled_cases(const std::vector<std::string>& names);

}  // namespace planish::test
