#include "run/load_progress.h"

#include <nlohmann/json.hpp>

namespace planish::run {

io::ProgressMeter report_weights(const planish_model_info& library, const ProgressCallback& progress) {
  const std::uint64_t bytes = progress ? nlohmann::json::parse(library.description).value("weight_bytes", 0ULL) : 0;
  io::ProgressMeter meter(progress, 1, bytes);
  meter.header_read();
  meter.memory_reserved();
  meter.whole_tensor("weights", bytes);
  return meter;
}

}  // namespace planish::run
