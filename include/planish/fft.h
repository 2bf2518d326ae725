// Discrete Fourier transforms of lazy arrays, at any length. They compute in float32, and give complex64 or float32.
#pragma once

#include "planish/ops.h"

#pragma GCC visibility push(default)
namespace planish::fft {

/// Which direction divides by the length: the inverse, both by its square root, or the forward one.
enum class Norm : std::uint8_t { backward, ortho, forward };

// The axis is cropped or padded with zeros to the length `n`, which by default is its own.
array fft(const array& x, std::optional<std::int64_t> n = {}, int axis = -1, Norm norm = Norm::backward);
array ifft(const array& x, std::optional<std::int64_t> n = {}, int axis = -1, Norm norm = Norm::backward);
/// The first n / 2 + 1 bins of a real signal's transform. The others are their conjugates.
array rfft(const array& x, std::optional<std::int64_t> n = {}, int axis = -1, Norm norm = Norm::backward);
/// The real signal of length `n` that has the bins `x`. By default, `n` is the even length that has that many.
array irfft(const array& x, std::optional<std::int64_t> n = {}, int axis = -1, Norm norm = Norm::backward);

/// A length for each axis that is transformed, where -1 stands for that axis's size.
using Lengths = std::optional<Extents>;

// By default the axes are all, or as many of the last as there are lengths. The last one listed is the real one.
array fftn(const array& x, const Lengths& s = {}, const Axes& axes = {}, Norm norm = Norm::backward);
array ifftn(const array& x, const Lengths& s = {}, const Axes& axes = {}, Norm norm = Norm::backward);
array rfftn(const array& x, const Lengths& s = {}, const Axes& axes = {}, Norm norm = Norm::backward);
array irfftn(const array& x, const Lengths& s = {}, const Axes& axes = {}, Norm norm = Norm::backward);

array fft2(const array& x, const Lengths& s = {}, const Axes& axes = {-2, -1}, Norm norm = Norm::backward);
array ifft2(const array& x, const Lengths& s = {}, const Axes& axes = {-2, -1}, Norm norm = Norm::backward);
array rfft2(const array& x, const Lengths& s = {}, const Axes& axes = {-2, -1}, Norm norm = Norm::backward);
array irfft2(const array& x, const Lengths& s = {}, const Axes& axes = {-2, -1}, Norm norm = Norm::backward);

/// Moves the bin of frequency zero to the centre of each axis.
array fftshift(const array& x, const Axes& axes = {});
array ifftshift(const array& x, const Axes& axes = {});
/// The frequency of each bin, for `n` samples that are `d` apart.
array fftfreq(std::int64_t n, double d = 1);
array rfftfreq(std::int64_t n, double d = 1);

}  // namespace planish::fft
#pragma GCC visibility pop
