// NVIDIA's compiler library, which is loaded when it is first needed.
#pragma once

#include <string>

namespace planish::codegen {

struct CudaCode {
  std::string cubin;
  std::string ptx;
};

/// Compiles for an architecture such as "sm_80", or to PTX alone for one such as "compute_80". Safe on several threads
/// at once. Throws UserError if NVRTC is missing, or does not know that architecture.
CudaCode compile_cuda(const std::string& source, const std::string& architecture);

/// As in "13.0".
std::string nvrtc_version();

}  // namespace planish::codegen
