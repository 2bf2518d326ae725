#include "tosa/random.h"

namespace planish::tosa {

void Twister::refill() {
  constexpr std::size_t kHalf = Standard::shift_size;
  constexpr std::uint64_t kLowBits = (std::uint64_t{1} << Standard::mask_bits) - 1;
  const auto twist = [&](std::size_t i, std::uint64_t far) {
    const std::uint64_t joined = (state_[i] & ~kLowBits) | (state_[i + 1] & kLowBits);
    state_[i] = far ^ joined >> 1 ^ (-(joined & 1) & Standard::xor_mask);
  };
  for (std::size_t i = 0; i < kHalf; ++i) twist(i, state_[i + kHalf]);
  state_[kWords] = state_[0];
  for (std::size_t i = kHalf; i < kWords; ++i) twist(i, state_[i - kHalf]);
  for (std::size_t i = 0; i < kWords; ++i) {
    std::uint64_t word = state_[i];
    word ^= word >> Standard::tempering_u & Standard::tempering_d;
    word ^= word << Standard::tempering_s & Standard::tempering_b;
    word ^= word << Standard::tempering_t & Standard::tempering_c;
    outputs_[i] = word ^ word >> Standard::tempering_l;
  }
  next_ = 0;
}

}  // namespace planish::tosa
