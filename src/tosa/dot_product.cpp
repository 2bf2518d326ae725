// The six sets that try a dot product's overflow, cancellation, rounding and bias.
#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "base/text.h"
#include "tosa/generate.h"

namespace planish::tosa {
namespace {

/// Values in [-1, 1].
class Stream {
 public:
  explicit Stream(std::int64_t number)
      : multiplier_(static_cast<std::uint32_t>(8 * number + 1) * 0x705A5E75U), state_(multiplier_ + 1) {}

  float next() {
    constexpr std::uint32_t kSign = 1U << 31;
    const float magnitude = static_cast<float>(static_cast<std::int32_t>(state_ & ~kSign)) * 0x1p-31F;
    const auto value = std::bit_cast<float>(std::bit_cast<std::uint32_t>(magnitude) | (state_ & kSign));
    state_ = state_ * multiplier_ + 1;
    return value;
  }

 private:
  std::uint32_t multiplier_;
  std::uint32_t state_;
};

/// exp(x) for a small `x`. The test data was defined with the expf of glibc and musl, which is not correctly rounded,
/// so this takes the same steps with the same constants: a power of 2^(1/32), times a cubic.
float exponential(float x) {
  constexpr int kSteps = 32;
  static constexpr std::array<double, kSteps> kPowers{
      0x1.0000000000000p+0, 0x1.059b0d3158574p+0, 0x1.0b5586cf9890fp+0, 0x1.11301d0125b51p+0, 0x1.172b83c7d517bp+0,
      0x1.1d4873168b9aap+0, 0x1.2387a6e756238p+0, 0x1.29e9df51fdee1p+0, 0x1.306fe0a31b715p+0, 0x1.371a7373aa9cbp+0,
      0x1.3dea64c123422p+0, 0x1.44e086061892dp+0, 0x1.4bfdad5362a27p+0, 0x1.5342b569d4f82p+0, 0x1.5ab07dd485429p+0,
      0x1.6247eb03a5585p+0, std::numbers::sqrt2,  0x1.71f75e8ec5f74p+0, 0x1.7a11473eb0187p+0, 0x1.82589994cce13p+0,
      0x1.8ace5422aa0dbp+0, 0x1.93737b0cdc5e5p+0, 0x1.9c49182a3f090p+0, 0x1.a5503b23e255dp+0, 0x1.ae89f995ad3adp+0,
      0x1.b7f76f2fb5e47p+0, 0x1.c199bdd85529cp+0, 0x1.cb720dcef9069p+0, 0x1.d5818dcfba487p+0, 0x1.dfc97337b9b5fp+0,
      0x1.ea4afa2a490dap+0, 0x1.f50765b6e4540p+0};
  constexpr std::array kCubic{0x1.c6af84b912394p-20, 0x1.ebfce50fac4f3p-13, 0x1.62e42ff0c52d6p-6};
  const double steps = 0x1.71547652b82fep5 * x;
  const double nearest = steps + 0x1.8p52 - 0x1.8p52;
  const double rest = steps - nearest;
  const int whole = static_cast<int>(nearest);
  const double power =
      kPowers[whole & (kSteps - 1)] * std::bit_cast<double>(static_cast<std::int64_t>(1023 + (whole >> 5)) << 52);
  return static_cast<float>(((kCubic[0] * rest + kCubic[1]) * (rest * rest) + (kCubic[2] * rest + 1)) * power);
}

/// The largest operand whose square the accumulator holds.
double largest_operand(const Request& request, const Config& info) {
  const TosaType& type = request.type;
  if (!type.is_float()) request.entry["data_type"].refuse("a float type for DOT_PRODUCT");
  // Later releases name the output's type instead.
  const Config given = info.either("acc_type", "out_type");
  const ElementType sums = given.type().dtype;
  const bool is_wide =
      sums == ElementType::f32 || (sums == ElementType::bf16 && type.dtype == sums && !info["acc_type"]);
  if (!is_wide && (sums != ElementType::f16 || type.largest > 65504))
    given.refuse(type.largest > 65504 ? "FP32" : "FP16 or FP32");
  if (type.dtype == ElementType::f16) return is_wide ? 65504 : 255.875;
  if (!type.is_fp8()) return type.dtype == ElementType::f32 ? 0x1p64 - 0x1p40 : 0x1p64 - 0x1p56;
  bool has_coarse = type.dtype == ElementType::f8e5m2;
  bool has_fine = !has_coarse;
  if (const Config other = info["other_data_type"]; other && request.is_for("MATMUL") && other.text() != "UNKNOWN") {
    if (!other.type().is_fp8()) other.refuse("an FP8 type");
    (other.type().dtype == ElementType::f8e5m2 ? has_coarse : has_fine) = true;
  }
  if (is_wide) return has_fine ? 448 : 57344;
  return has_coarse ? 224 : 240;
}

/// Walks through a tensor, and gives each element's position in the dot products that read it.
class Places {
 public:
  /// The position is a mixed-radix number, with each axis's coordinate modulo its period as one digit.
  Places(const Extents& shape, const Extents& periods) : axes_(shape.size()) {
    std::int64_t weight = 1;
    for (std::size_t i = 0; i < axes_.size(); ++i) {
      axes_[i] = {shape[shape.size() - 1 - i], periods[shape.size() - 1 - i], weight};
      weight *= axes_[i].period;
    }
  }

  std::int64_t next() {
    const std::int64_t current = place_;
    for (Axis& axis : axes_) {
      const bool carries = ++axis.coordinate == axis.size;
      const std::int64_t digit = carries || axis.digit + 1 == axis.period ? 0 : axis.digit + 1;
      place_ += (digit - axis.digit) * axis.weight;
      axis.digit = digit;
      if (!carries) break;
      axis.coordinate = 0;
    }
    return current;
  }

 private:
  struct Axis {
    std::int64_t size, period, weight, coordinate = 0, digit = 0;
  };
  std::vector<Axis> axes_;  ///< The innermost first.
  std::int64_t place_ = 0;
};

/// For each operand, a letter for each axis: `+` if it is summed over, `k` if the kernel slides along it, or `.`.
struct DotProductLayout {
  std::string_view operators;
  std::string_view operands;
};

constexpr auto kLayouts = std::to_array<DotProductLayout>({
    {"MATMUL", "..+ .+."},
    {"CONV2D TRANSPOSE_CONV2D", ".kk+ .+++ ."},
    {"DEPTHWISE_CONV2D", ".kk. ++.. ."},
    {"CONV3D", ".kkk+ +++++ ."},
    {"FULLY_CONNECTED", ".+ .+ ."},
    {"AVG_POOL2D", ".kk+"},
    {"RFFT2D", ".++"},
    {"FFT2D", ".++ .++"},
});

std::string letters_of(const Request& request, const Config& info) {
  const Config position = request.entry["input_pos"];
  if (request.is_for("REDUCE_SUM")) {
    position.integer(0, 0);
    return std::string(request.shape.size(), '.')
        .replace(info["axis"].integer(0, std::ssize(request.shape) - 1), 1, "+");
  }
  for (const DotProductLayout& layout : kLayouts) {
    if (!request.is_for(layout.operators)) continue;
    const std::vector<std::string> operands = split(layout.operands, ' ');
    return operands[position.integer(0, std::ssize(operands) - 1)];
  }
  request.entry["op"].refuse(
      fmt::format("one that sums products: {} REDUCE_SUM", join(kLayouts, " ", &DotProductLayout::operators)));
}

Places places_of(const Request& request, const Config& info) {
  constexpr std::int64_t kLongestKernel = 1 << 10;
  const std::string letters = letters_of(request, info);
  const Extents& shape = request.shape;
  if (shape.size() != letters.size()) request.entry["shape"].refuse(fmt::format("{} sizes", letters.size()));
  // Arm's library counts through all but the channels here, which the standard does not.
  if (letters == "+++++") return {{request.count}, {request.count / std::max<std::int64_t>(shape[4], 1)}};
  const auto sliding = static_cast<std::size_t>(std::ranges::count(letters, 'k'));
  const std::vector<Config> kernel = sliding > 0 ? info["kernel"].items() : std::vector<Config>();
  if (kernel.size() != sliding) info["kernel"].refuse(fmt::format("{} sizes", sliding));
  Extents periods(shape.size(), 1);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (letters[axis] != '.')
      periods[axis] = letters[axis] == 'k' ? kernel[axis - 1].integer(1, kLongestKernel) : shape[axis];
  }
  return {shape, periods};
}

}  // namespace

void generate_dot_product(const Request& request, std::byte* data) {
  const Config info = request.entry["dot_product_info"];
  const std::int64_t set = info["s"].integer(0, 5);
  const std::int64_t length = info["ks"].integer(1, INT32_MAX);
  const double largest = largest_operand(request, info);
  Places places = places_of(request, info);
  if (request.is_for("FFT2D RFFT2D") && request.type.dtype != ElementType::f32)
    request.entry["data_type"].refuse("FP32 for an FFT");
  // The imaginary part continues the real part's sequence of numbers.
  const bool is_imaginary = request.is_for("FFT2D") && request.entry["input_pos"].integer() == 1;
  const std::int64_t operand = is_imaginary ? 0 : request.entry["input_pos"].integer();
  if (operand == 2 && set != 1) return;

  const bool chooses_operand = set == 0 || set == 4;
  Stream stream(3 * set + (chooses_operand ? 1 : operand));
  Stream chooser(3 * set);
  const auto is_active = [&] { return (chooser.next() < 0) == (operand == 1); };
  const auto run = [&](auto value) {
    for (std::int64_t t = 0; is_imaginary && t < request.count; ++t) value();
    fill(request, data, [&](std::int64_t) { return request.type.encode(static_cast<float>(value())); });
  };
  const double root = std::sqrt(static_cast<double>(length));
  const double scale = largest / std::sqrt(static_cast<double>(length + 1));
  if (set == 0) {
    run([&] { return std::array{0.0F, stream.next()}[is_active()]; });
  } else if (set == 1) {
    const float bias_scale = static_cast<float>(largest) * static_cast<float>(largest) / static_cast<float>(length + 1);
    run([&] {
      const float centre = std::array{0.75F, -0.75F}[stream.next() < 0];
      const float value = centre + 0.25F * stream.next();
      return operand == 2 ? bias_scale * value : scale * value;
    });
  } else if (set == 2) {
    run([&] { return std::array{stream.next() / root, 1.0}[places.next() == 0]; });
  } else if (set == 3) {
    run([&] {
      const float first = stream.next();
      const float second = stream.next();
      return places.next() == 0 ? std::array{16.0F, -16.0F}[first < 0] : exponential(2 * first) * second;
    });
  } else if (set == 4) {
    run([&, factor = largest / root] {
      const double value = factor * stream.next();
      return (places.next() == length / 2 ? std::array{-0.5, 0.5} : std::array{0.0, value})[is_active()];
    });
  } else {
    run([&] { return scale * stream.next(); });
  }
}

}  // namespace planish::tosa
