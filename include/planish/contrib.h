// Vendors' libraries as tensors of te. Each is loaded with the kernel; `is_available` says whether it can be.
#pragma once

#include "planish/te.h"

#pragma GCC visibility push(default)
namespace planish::contrib {

namespace cblas {
/// OpenBLAS, on float32 or float64. Leading axes are a batch.
te::Tensor matmul(const te::Tensor& a, const te::Tensor& b, bool transa = false, bool transb = false,
                  const std::string& name = "matmul");
}  // namespace cblas

namespace dnnl {
/// oneDNN, on float32. `data` is [batch, height, width, channels], and `weight` is [filters, height, width, channels].
/// `padding` is "SAME", which puts an odd row or column last, or "VALID". `stride` has one entry or two.
te::Tensor conv2d(const te::Tensor& data, const te::Tensor& weight, const std::string& padding = "SAME",
                  const Extents& stride = {1}, const std::string& name = "conv2d");
}  // namespace dnnl

// The functions below take the same arguments as those above, and each works on one GPU target.

namespace cublas {
/// On cuda: float32, float64, float16 or bfloat16.
te::Tensor matmul(const te::Tensor& a, const te::Tensor& b, bool transa = false, bool transb = false,
                  const std::string& name = "matmul");
}  // namespace cublas

namespace cudnn {
/// On cuda: float32.
te::Tensor conv2d(const te::Tensor& data, const te::Tensor& weight, const std::string& padding = "SAME",
                  const Extents& stride = {1}, const std::string& name = "conv2d");
}  // namespace cudnn

namespace clblast {
/// On opencl: float32 or float64.
te::Tensor matmul(const te::Tensor& a, const te::Tensor& b, bool transa = false, bool transb = false,
                  const std::string& name = "matmul");
/// On opencl: float32.
te::Tensor conv2d(const te::Tensor& data, const te::Tensor& weight, const std::string& padding = "SAME",
                  const Extents& stride = {1}, const std::string& name = "conv2d");
}  // namespace clblast

/// Metal Performance Shaders, on metal: float32.
namespace mps {
te::Tensor matmul(const te::Tensor& a, const te::Tensor& b, bool transa = false, bool transb = false,
                  const std::string& name = "matmul");
te::Tensor conv2d(const te::Tensor& data, const te::Tensor& weight, const std::string& padding = "SAME",
                  const Extents& stride = {1}, const std::string& name = "conv2d");
}  // namespace mps

}  // namespace planish::contrib
#pragma GCC visibility pop
