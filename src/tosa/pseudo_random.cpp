#include <cerrno>
#include <cfloat>
#include <clocale>
#include <numeric>

#include "tosa/generate.h"
#include "tosa/random.h"

namespace planish::tosa {
namespace {

/// Reads one end of a range as strtof or strtoll would, whatever the caller's locale.
template <class Number>
Number read_end(const Config& end) {
  static const locale_t kPlain = newlocale(LC_ALL_MASK, "C", nullptr);
  const std::string text = end.text();
  char* rest = nullptr;
  errno = 0;
  Number value;
  if constexpr (std::is_integral_v<Number>) {
    value = strtoll_l(text.c_str(), &rest, 10, kPlain);
  } else {
    value = strtof_l(text.c_str(), &rest, kPlain);
  }
  if (rest == text.c_str() || errno != 0 || !std::isfinite(value))
    end.refuse("a number that is neither too large nor subnormal");
  return value;
}

template <class Number>
std::pair<Number, Number> read_range(const Config& range, Number low, Number high) {
  const std::vector<Config> ends = range ? range.items() : std::vector<Config>();
  if (ends.empty()) return {low, high};
  if (ends.size() != 2) range.refuse("two strings");
  return {read_end<Number>(ends[0]), read_end<Number>(ends[1])};
}

/// Splits a wide range into six equally likely pieces, so that values near its middle are as common as those far from
/// it.
class Pieces {
 public:
  Pieces(float low, float high) {
    const float middle = high / 2 + low / 2;
    edges_ = {low, middle - 1000, middle - 1, middle, middle + 1, middle + 1000, high};
    for (int piece = 0; piece < kCount; ++piece) {
      below_[piece + 1] = below_[piece] + 1.0 / kCount;
      densities_[piece] = 1.0 / kCount / (edges_[piece + 1] - edges_[piece]);
    }
  }

  float at(double unit) const {
    int piece = 0;
    for (int later = 1; later < kCount; ++later) piece += static_cast<int>(below_[later] < unit);
    return static_cast<float>(edges_[piece] + (unit - below_[piece]) / densities_[piece]);
  }

 private:
  static constexpr int kCount = 6;
  std::array<float, kCount + 1> edges_;
  std::array<double, kCount + 1> below_{};
  std::array<double, kCount> densities_{};
};

/// Every fourth operand of a comparison is zero, so that some are equal.
bool compares(const Request& request) { return request.is_for("EQUAL GREATER GREATER_EQUAL"); }

void generate_floats(const Request& request, const Config& info, Twister& engine, std::byte* data) {
  constexpr float kWideRange = 4000;
  const auto [low, high] = read_range(info["range"], -FLT_MAX / 2, FLT_MAX / 2);
  if (low > high) info["range"].refuse("the lower end first");
  const TosaType type = request.type;
  const bool rounds = info["round"].flag();
  const bool has_zeros = compares(request);
  const float width = high - low;
  const Pieces pieces(low, high);
  // The engine's outputs are taken a whole refill at a time, so that each loop below is simple enough to vectorise.
  std::array<float, Twister::kWords> values;
  Request part = request;
  for (std::int64_t first = 0; first < request.count; first += part.count) {
    const auto& words = engine.next_round();
    if (width < kWideRange) {
      for (std::size_t i = 0; i < values.size(); ++i) values[i] = unit_float(words[i]) * width + low;
    } else {
      for (std::size_t i = 0; i < values.size(); ++i) values[i] = pieces.at(unit_double(words[i]));
    }
    for (std::size_t i = 0; rounds && i < values.size(); ++i)
      values[i] = std::round(type.dtype == ElementType::f16 ? static_cast<float>(type.narrow(values[i])) : values[i]);
    for (std::size_t i = 0; has_zeros && i < values.size(); i += 4) values[i] = 0;
    part.count = std::min(std::ssize(values), request.count - first);
    fill(part, data + first * type.bits / 8, [&](std::int64_t t) { return type.encode(values[t]); });
  }
}

/// Generates indices for SCATTER, in which no position occurs twice in one row.
void generate_scatter_indices(const Request& request, const Config& range, Twister& engine, std::byte* data) {
  constexpr std::int64_t kMostPositions = 1 << 24;
  if (request.shape.size() != 2) request.entry["shape"].refuse("[N, W] for the indices of SCATTER");
  const auto [first, second] = read_range<std::int64_t>(range, -1, -1);
  const std::int64_t highest = std::max(first, second);
  const std::int64_t length = request.shape[1];
  if (std::min(first, second) != 0 || highest < length - 1 || highest >= kMostPositions)
    range.refuse("0 and the last position, with at least W and fewer than 2^24 positions");
  std::vector<std::int32_t> order(highest + 1);
  fill(request, data, [&](std::int64_t t) {
    if (t % length == 0) {
      std::iota(order.begin(), order.end(), 0);
      for (std::int32_t& each : order) std::swap(each, order[draw_integer(engine, 0, highest)]);
    }
    return order[t % length];
  });
}

}  // namespace

void generate_pseudo_random(const Request& request, std::byte* data) {
  const Config info = request.entry["pseudo_random_info"];
  Twister engine(info ? info["rng_seed"].bits() : 0);
  const TosaType& type = request.type;
  if (type.is_float()) {
    generate_floats(request, info, engine, data);
  } else if (type.bits == 32 && request.is_for("SCATTER") && request.entry["input_pos"].integer() == 1) {
    generate_scatter_indices(request, info["range"], engine, data);
  } else {
    const auto [first, second] = read_range(info["range"], type.lowest, type.highest);
    const std::int64_t low = std::clamp(std::min(first, second), type.lowest, type.highest);
    const std::int64_t high = std::clamp(std::max(first, second), type.lowest, type.highest);
    fill(request, data, [&, has_zeros = compares(request)](std::int64_t t) {
      const std::int64_t value = draw_integer(engine, low, high);
      return has_zeros && t % 4 == 0 ? 0 : value;
    });
  }
}

}  // namespace planish::tosa
