// What loading a tensor file or a language model reports. See docs/tensor-files.md.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "planish/error.h"

#pragma GCC visibility push(default)
namespace planish {

/// One event. The totals are the same in every event of a load, and the counts never fall.
struct Progress {
  /// The stages come in this order. The two about a tensor repeat for each one.
  enum class Stage : std::uint8_t {
    header_read,
    memory_reserved,  ///< The tensors have their memory, or their mapping of the file.
    tensor_part,      ///< Another 64 MiB of a larger tensor have been read.
    tensor_loaded,    ///< The tensor is number `tensors_done` of `tensor_count`, counting from 1.
    done,
  };

  Stage stage = Stage::header_read;
  std::string tensor = {};  ///< The name as the file spells it, in the two stages about a tensor.
  std::size_t tensors_done = 0;
  std::size_t tensor_count = 0;
  std::uint64_t bytes_done = 0;
  std::uint64_t bytes_total = 0;
};

/// Is called on the thread that asked for the load. Returning false ends the load with Cancelled, and an exception
/// ends it with that exception.
using ProgressCallback = std::function<bool(const Progress&)>;

class Cancelled : public Error {
 public:
  Cancelled() : Error("cancelled by the progress callback") {}
};

}  // namespace planish
#pragma GCC visibility pop
