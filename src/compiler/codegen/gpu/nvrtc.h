// NVIDIA's compiler library, which is loaded when it is first needed.
#pragma once

#include <string>

namespace planish::codegen {

struct CudaCode {
  std::string cubin;
  std::string ptx;
};

/// Compiles for sm_`architecture`. Safe on several threads at once. Throws UserError if NVRTC is missing, or does not
/// know that architecture.
CudaCode compile_cuda(const std::string& source, int architecture);

/// As in "13.0".
std::string nvrtc_version();

}  // namespace planish::codegen
