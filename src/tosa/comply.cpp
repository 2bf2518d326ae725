#include "tosa/comply.h"

#include <cmath>

#include "base/convert.h"
#include "base/error.h"

namespace planish::tosa {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

class Judge {
 public:
  Judge(const Config& entry, const HostTensor& reference, const HostTensor* bounds, const HostTensor& actual)
      : entry_(entry), type_(entry["data_type"].type()), reference_(reference), bounds_(bounds), actual_(actual) {}

  Verdict run() {
    const std::string mode = entry_["mode"].text();
    if (actual_.buffer().size() == 0 && mode != "RESCALE_INEXACT" && (mode != "EXACT" || type_.name != "SHAPE"))
      throw UserError("the tensor has no elements");
    if (mode == "RESCALE_INEXACT") {
      rescaled();
    } else if (type_.is_float()) {
      floats(mode);
    } else {
      if (mode != "EXACT") entry_["mode"].refuse("EXACT or RESCALE_INEXACT for integers");
      between(reference_, reference_, type_.dtype);
    }
    return verdict_;
  }

 private:
  void floats(const std::string& mode) {
    if (mode == "EXACT" && type_.is_fp8()) {
      each(false, [](double r, double, double x) { return x == r || (std::isnan(x) && std::isnan(r)); });
    } else if (mode == "EXACT") {
      each_within(false, [](double, double) { return 0; });
    } else if (mode == "ULP") {
      const Config info = entry_["ulp_info"];
      const double up = required(info, "ulp");
      const double down = info["ulp_lower"].number_or(up);
      each(false, [&](double r, double, double x) { return is_within(r, x, down * ulp(r), up * ulp(r)); });
    } else if (mode == "RELATIVE" || mode == "MAX_RELATIVE") {
      const Config info = entry_.either("relative_info", "max_relative_info");
      const double least = required(info, "max") * required(info, "scale");
      each_within(false,
                  [&, ulps = required(info, "ulp_bound")](double r, double) { return std::max(least, ulps * ulp(r)); });
    } else if (mode == "REDUCE_PRODUCT") {
      const double growth = std::pow(1 + half_ulp(), required(entry_["reduce_product_info"], "n")) - 1;
      each_within(false, [&](double r, double) { return std::max(std::abs(r), type_.least_normal) * growth; });
    } else if (mode == "ABS_ERROR") {
      absolute_error(entry_["abs_error_info"]);
    } else if (mode == "DOT_PRODUCT") {
      dot_product(entry_["dot_product_info"]);
    } else if (mode == "FP_SPECIAL") {
      each(true, [](double r, double b, double x) {
        if ((r == 0 && x == 0) || (std::isnan(x) && (std::isnan(r) || std::isnan(b)))) return true;
        return std::isnan(r) == std::isnan(x) && std::isfinite(r) == std::isfinite(x) &&
               std::signbit(r) == std::signbit(x);
      });
    } else {
      entry_["mode"].refuse(
          "EXACT, ULP, RELATIVE, REDUCE_PRODUCT, ABS_ERROR, DOT_PRODUCT, FP_SPECIAL or RESCALE_INEXACT");
    }
  }

  /// A number that `info` must have. If `info` itself is absent, the number is 0.
  static double required(const Config& info, const std::string& key) { return info ? info[key].number() : 0; }

  const HostTensor& bounds() const {
    if (!bounds_) throw UserError("the mode {} needs a tensor of bounds", entry_["mode"].text());
    return *bounds_;
  }

  double half_ulp() const { return std::ldexp(1, -type_.fraction_bits - 1); }

  double ulp(double r) const {
    if (r == 0 || !std::isfinite(r)) return 0;
    return std::ldexp(std::max(std::ldexp(1, std::ilogb(r)), type_.least_normal), -type_.fraction_bits);
  }

  void use(double error, double allowed) {
    if (std::isfinite(error) && error > verdict_.share * allowed && error <= allowed) verdict_.share = error / allowed;
  }

  /// True if `x` is within the allowances of the reference `r`: `down` towards zero, and `up` away from it.
  bool is_within(double r, double x, double down, double up) {
    if (std::isnan(r)) return std::isnan(x);
    if (std::isnan(down + up) || down < 0 || up < 0) return false;
    if (std::isinf(down) && std::isinf(up)) return true;
    if (r < 0) {
      r = -r;
      x = -x;
    }
    const auto overflowed = [&](double end) {
      return std::abs(end) > type_.largest ? std::copysign(kInfinity, end) : end;
    };
    const double low = overflowed(r - down);
    const double high = overflowed(r + up);
    use(std::abs(x - r), x < r ? down : up);
    if (x == 0 && low < type_.least_normal && !type_.is_fp8()) return true;
    if (std::isnan(x)) return type_.dtype == ElementType::f8e4m3 && high == kInfinity;
    return low <= x && x <= high;
  }

  template <class Passes>
  void each(bool needs_bounds, const Passes& passes) {
    const HostTensor wide = convert(actual_, ElementType::f64);
    const std::span<const double> x = wide.values<double>();
    const std::span<const double> r = reference_.values<double>();
    const std::span<const double> b = needs_bounds ? bounds().values<double>() : r;
    for (std::size_t i = 0; i < x.size() && verdict_.objection.empty(); ++i) {
      if (!passes(r[i], b[i], x[i]))
        verdict_.objection = fmt::format("element {} is {}, too far from {}", i, x[i], r[i]);
    }
  }

  template <class Allowed>
  void each_within(bool needs_bounds, const Allowed& allowed) {
    each(needs_bounds, [&](double r, double b, double x) {
      const double error = allowed(r, b);
      return is_within(r, x, error, error);
    });
  }

  void absolute_error(const Config& info) {
    const bool is_magnitude = info["bound_as_magnitude"].flag();
    const double base = info["base_bound"].number_or(0);
    const double lower_bound = info["lower_bound"].number_or(0);
    const double least = info["max_compare"].number_or(0);
    const double unit = std::exp2(std::trunc(-type_.fraction_bits / info["normal_divisor"].number_or(1)));
    each_within(true, [&](double r, double b) {
      const double magnitude = is_magnitude ? b : r;
      const double count = is_magnitude ? base : b + base;
      double value = std::max(std::abs(magnitude), type_.least_normal);
      if (lower_bound > 0) value = std::max(lower_bound / count, value);
      const double error = !std::isfinite(count) && magnitude == 0 ? 0 : unit * value * count;
      return least > 0 ? std::max(error, least) : error;
    });
  }

  void dot_product(const Config& info) {
    const double set = required(info, "s");
    const double length = info ? info.either("ksb", "ks").number() : 0;
    const auto positive_or = [&](const char* key, double usual) {
      return info[key].number_or(0) > 0 ? info[key].number() : usual;
    };
    const double each_bound = positive_or("abs_bound", 2 * length);
    double sum = 0;
    double squares = 0;
    each(true, [&](double r, double b, double x) {
      if (std::isnan(r)) return std::isnan(x);
      if (std::isnan(b) || std::isinf(type_.narrow(b * (1 + each_bound * half_ulp())))) return true;
      if (b == 0) return r == 0 && x == 0;
      const double error = (x - r) / std::max(b * half_ulp(), type_.least_normal);
      use(std::abs(error), each_bound);
      sum += error;
      squares += error * error;
      return std::abs(error) <= each_bound;
    });
    const auto limit = [&](std::string_view what, double found, double allowed) {
      use(found, allowed);
      if (verdict_.objection.empty() && found > allowed)
        verdict_.objection = fmt::format("the {} is {:.4g}, above {:.4g}", what, found, allowed);
    };
    const double variance =
        positive_or("variance_error_bound", 1.6 * length) * static_cast<double>(reference_.values<double>().size());
    limit("sum of squared errors", squares, variance);
    if (set >= 3 && set <= 5) limit("sum of errors", std::abs(sum), std::sqrt(10 * variance));
  }

  void between(const HostTensor& lowest, const HostTensor& highest, ElementType reading) {
    const auto read = [&](const HostTensor& tensor) {
      return convert(
          HostTensor(reading == ElementType::boolean ? ElementType::u8 : reading, tensor.shape(), tensor.buffer()),
          ElementType::i64);
    };
    const std::array tensors{read(lowest), read(actual_), read(highest)};
    for (std::size_t i = 0; i < tensors[1].values<std::int64_t>().size() && verdict_.objection.empty(); ++i) {
      const auto at = [&](int which) { return tensors[which].values<std::int64_t>()[i]; };
      if (at(1) < at(0) || at(1) > at(2))
        verdict_.objection = fmt::format("element {} is {}, not from {} to {}", i, at(1), at(0), at(2));
    }
  }

  void rescaled() {
    const Config info = entry_["rescale_inexact_info"];
    if (info) info["unsigned_data"].json();
    const bool is_unsigned = info["unsigned_data"].flag();
    if (type_.name != "INT8" && type_.name != "INT16" && (type_.name != "INT32" || is_unsigned))
      entry_["data_type"].refuse("INT8, INT16 or a signed INT32 for RESCALE_INEXACT");
    between(reference_, bounds(), is_unsigned ? find_type(fmt::format("U{}", type_.name)).dtype : type_.dtype);
  }

  const Config& entry_;
  const TosaType& type_;
  const HostTensor& reference_;
  const HostTensor* bounds_;
  const HostTensor& actual_;
  Verdict verdict_;
};

}  // namespace

Verdict judge(const Config& entry, const HostTensor& reference, const HostTensor* bounds, const HostTensor& actual) {
  return Judge(entry, reference, bounds, actual).run();
}

}  // namespace planish::tosa
