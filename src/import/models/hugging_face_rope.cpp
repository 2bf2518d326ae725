// From RoPE's settings in config.json to GGUF's keys and tensors.
#include <cmath>
#include <numbers>

#include "import/models/hugging_face_config.h"

namespace planish::importer::models {
namespace {

/// transformers names this rope_type after the first model that had it, and lets every family use it.
constexpr std::string_view kByWavelength = "llama3";

constexpr std::string_view kHeadKeys = "head_dim, or hidden_size over num_attention_heads";

class RopeTranslation {
 public:
  RopeTranslation(ConfigReader& config, const RopeSpelling& spelling)
      : config_(config.keys),
        spelling_(spelling),
        rope_(spelling.full_attention ? *spelling.full_attention : config.rope_settings()),
        head_length_(config.head_length),
        context_(config.context),
        out_(config.out) {}

  void run() {
    const std::string type_key = rope_.has("rope_type") ? "rope_type" : "type";
    std::string type = rope_.text(type_key, "default");
    if (!spelling_.longrope_names.empty() && type != "default") {
      if (!lists(spelling_.longrope_names, type)) rope_.refuse(type_key, "default or longrope");
      type = "longrope";
    }
    base_ =
        rope_.has("rope_theta") ? rope_.positive("rope_theta") : config_.positive(spelling_.base_key, spelling_.base);
    rotated_ = type == "proportional" ? head_length_ : count_rotated(type != "default");
    out_.real("rope.freq_base", base_);
    out_.count("rope.dimension_count", rotated_);
    if (type == "linear") {
      out_.set("rope.scaling.type", {type});
      out_.real("rope.scaling.factor", rope_.positive("factor"));
    } else if (type == "dynamic") {
      out_.real(kDynamicFactorKey, rope_.positive("factor"));
    } else if (type == "yarn") {
      translate_yarn();
    } else if (type == "proportional") {
      translate_proportional();
    } else if (type == kByWavelength) {
      translate_by_wavelength();
    } else if (type == "longrope" && !spelling_.full_attention) {
      translate_longrope();
    } else if (type != "default") {
      rope_.refuse(type_key, fmt::format("one of default, linear, dynamic, yarn, proportional, {}{}", kByWavelength,
                                         spelling_.full_attention ? "" : ", longrope"));
    }
    rope_.refuse_unread(fmt::format("{} {}", kHarmlessRopeKeys, spelling_.own_keys));
  }

 private:
  /// A family that rotates whole heads ignores the share, unless it scales.
  std::int64_t count_rotated(bool scales) {
    const bool rotates_part = !spelling_.share_key.empty();
    ConfigKeys& holder = rope_.has("partial_rotary_factor") ? rope_ : config_;
    const std::string key = rotates_part && &holder == &config_ ? spelling_.share_key : "partial_rotary_factor";
    const double share = rotates_part || scales ? holder.positive(key, spelling_.share) : 1;
    if (share > 1 || (share < 1 && !rotates_part))
      holder.refuse(key, rotates_part ? "at most 1" : "1 with this rope_type");
    const std::int64_t length = spelling_.head_length > 0 ? spelling_.head_length : head_length_;
    const auto rotated = static_cast<std::int64_t>(static_cast<double>(length) * share);
    if (rotated == 0 || rotated % 2 != 0 || rotated > head_length_) {
      const std::string expected = fmt::format("an even number of features to rotate, not {} of a head's {} ({})",
                                               rotated, head_length_, kHeadKeys);
      if (share == 1 || length != head_length_) config_.refuse("head_dim", expected);
      holder.refuse(key, expected);
    }
    return rotated;
  }

  /// The key at the top of the file wins, unless each type of layer has settings of its own.
  double original_context() {
    const std::string key = "original_max_position_embeddings";
    const bool has_default = spelling_.original_context > 0;
    const bool is_at_top = has_default || (!spelling_.full_attention && !config_.value(key).is_null());
    ConfigKeys& holder = is_at_top ? config_ : rope_;
    const std::int64_t length = holder.count(key, has_default ? spelling_.original_context : context_);
    if (length < 2) holder.refuse(key, "at least 2");
    return static_cast<double>(length);
  }

  double read_stretch(double original) {
    out_.count("rope.scaling.original_context_length", static_cast<std::int64_t>(original));
    return rope_.positive("factor", static_cast<double>(context_) / original);
  }

  void translate_yarn() {
    if (!rope_.has("factor")) rope_.refuse("factor", "a positive number");
    const double factor = read_stretch(original_context());
    if (base_ <= 1) (rope_.has("rope_theta") ? rope_ : config_).refuse("rope_theta", "more than 1 for YaRN");
    out_.set("rope.scaling.type", {"yarn"});
    out_.real("rope.scaling.factor", factor);
    for (const std::string key : {"beta_fast", "beta_slow"}) {
      if (const double beta = rope_.positive_or_off(key); beta > 0) out_.real("rope.scaling.yarn_" + key, beta);
    }
    out_.flag("rope.scaling.yarn_truncate", rope_.flag("truncate", true));
    const double usual = yarn_magnitude(factor);
    const double own = rope_.positive_or_off("mscale");
    const double shared = rope_.positive_or_off("mscale_all_dim");
    const double magnitude =
        rope_.positive("attention_factor",
                       own > 0 && shared > 0 ? yarn_magnitude(factor, own) / yarn_magnitude(factor, shared) : usual);
    if (std::abs(magnitude / usual - 1) < 1e-9) return;
    // llama.cpp reads only attn_factor, but that applies to the layers with a window too.
    if (spelling_.full_attention) {
      out_.real("rope.scaling.yarn_attn_factor", magnitude);
    } else {
      out_.real("rope.scaling.attn_factor", magnitude / usual);
    }
  }

  /// The fastest pairs of a whole head turn as usual, and the others stand still.
  void translate_proportional() {
    constexpr float kStandstill = 1e30F;
    const std::string key = "partial_rotary_factor";
    const bool is_inner = rope_.has(key);
    const double share =
        is_inner ? rope_.positive(key)
                 : config_.positive(spelling_.share_key.empty() ? key : spelling_.share_key, spelling_.share);
    if (share > 1) (is_inner ? rope_ : config_).refuse(key, "at most 1");
    if (rotated_ % 2 != 0)
      config_.refuse("head_dim", fmt::format("an even number of features to rotate ({})", kHeadKeys));
    std::vector<float> factors(rotated_ / 2, kStandstill);
    std::fill_n(factors.begin(), static_cast<std::int64_t>(share * static_cast<double>(rotated_) / 2),
                static_cast<float>(rope_.positive("factor", 1)));
    out_.tensor("rope_freqs.weight", factors);
  }

  /// Pairs with long wavelengths are slowed by `factor`, those with short ones are kept, and those between are blended.
  void translate_by_wavelength() {
    const double original = original_context();
    const double factor = rope_.positive("factor");
    const double low = rope_.positive("low_freq_factor");
    const double high = rope_.positive("high_freq_factor");
    if (high < low) rope_.refuse("high_freq_factor", "at least low_freq_factor");
    std::vector<float> factors;
    for (std::int64_t i = 0; i < rotated_; i += 2) {
      const double wavelength =
          2 * std::numbers::pi * std::pow(base_, static_cast<double>(i) / static_cast<double>(rotated_));
      const double kept = std::clamp((original / wavelength - low) / (high - low), 0.0, 1.0);
      factors.push_back(static_cast<float>(1 / ((1 - kept) / factor + kept)));
    }
    out_.tensor("rope_freqs.weight", factors);
  }

  void translate_longrope() {
    const double original = original_context();
    const double factor = read_stretch(original);
    out_.set("rope.scaling.type", {"longrope"});
    out_.real("rope.scaling.attn_factor",
              rope_.positive("attention_factor", std::sqrt(1 + std::log(std::max(factor, 1.0)) / std::log(original))));
    for (const std::string length : {"long", "short"}) {
      const nlohmann::json& factors = rope_.value(length + "_factor");
      const auto is_positive = [](const nlohmann::json& each) {
        return each.is_number() && each > 0 && each <= std::numeric_limits<float>::max();
      };
      if (!factors.is_array() || std::ssize(factors) != rotated_ / 2 || !std::ranges::all_of(factors, is_positive)) {
        rope_.refuse(
            length + "_factor",
            fmt::format("{} positive numbers, one for each pair that partial_rotary_factor rotates of a head ({})",
                        rotated_ / 2, kHeadKeys));
      }
      out_.tensor(fmt::format("rope_factors_{}.weight", length), factors.get<std::vector<float>>());
    }
  }

  ConfigKeys& config_;
  const RopeSpelling& spelling_;
  ConfigKeys rope_;
  std::int64_t head_length_;
  std::int64_t context_;
  const KeyWriter& out_;
  double base_ = 0;
  std::int64_t rotated_ = 0;
};

}  // namespace

void ConfigReader::read_rope(const RopeSpelling& spelling) { RopeTranslation(*this, spelling).run(); }

ConfigKeys ConfigReader::rope_settings() {
  const ConfigKeys scaling = keys.nested("rope_scaling");
  return scaling.empty() ? keys.nested("rope_parameters") : scaling;
}

void ConfigReader::read_rope_by_layer_type(double base, double window_base) {
  ConfigKeys scaling = keys.nested("rope_scaling");
  ConfigKeys all = keys.nested("rope_parameters");
  ConfigKeys sliding = all.nested("sliding_attention");
  sliding.require(sliding.has("rope_type") ? "rope_type" : "type", "default", "scaling within a sliding window");
  out.real("rope.freq_base_swa", sliding.has("rope_theta") ? sliding.positive("rope_theta") : window_base);
  sliding.refuse_unread(kHarmlessRopeKeys);
  ConfigKeys full = all.nested("full_attention");
  full.update(scaling);
  // transformers would pass over such a block, and run the model unscaled.
  if (scaling.has("type") && !scaling.has("rope_type") && full.text("rope_type", "default") != scaling.text("type", ""))
    scaling.refuse("rope_type", "the type of scaling under this name too");
  // transformers looks for this key outside the layer types.
  if (full.value("rope_type") == "yarn" || full.value("type") == "yarn") {
    for (ConfigKeys* holder : {&all, &full}) holder->require("truncate", true, "such a YaRN for one type of layer");
  }
  all.refuse_unread(kHarmlessRopeKeys);
  read_rope({.base = base, .full_attention = full});
}

}  // namespace planish::importer::models
