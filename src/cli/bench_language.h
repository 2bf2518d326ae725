#pragma once

#include "cli/model_arguments.h"

namespace planish::cli {

struct BenchArguments : RunArguments {
  bool profile = false;
  double seconds = 1;
  std::optional<std::int64_t> prompt_tokens;
  std::optional<std::int64_t> new_tokens;
  std::optional<std::int64_t> depth;
};

/// Tells if the options or the model call for `bench_language_model`.
bool is_for_language(const BenchArguments& arguments);
int bench_language_model(const BenchArguments& arguments);

}  // namespace planish::cli
