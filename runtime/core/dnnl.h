/* A convolution by oneDNN, for generated code to call. */
#pragma once

#include <stdint.h>

/* `sizes`: the images' batch, height, width and channels; the same of the result; then for rows and for columns in
 * turn, the kernel's size, the stride, the padding before and the padding after. Weights are OHWI. */
int64_t planish_rt_dnnl_conv2d(void* library, const float* images, const float* weights, float* result,
                               const int64_t* sizes);
