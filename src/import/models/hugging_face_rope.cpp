// From the rope settings of config.json to GGUF's keys and tensors.
#include <cmath>
#include <numbers>

#include "import/models/hugging_face_config.h"
#include "import/models/rotation.h"

namespace planish::importer::models {
namespace {

/// The keys of one type of scaling, which the other types ignore, and those that transformers ignores in all.
constexpr std::string_view kHarmlessRopeKeys =
    "rope_type type rope_theta partial_rotary_factor factor original_max_position_embeddings attention_factor "
    "beta_fast beta_slow mscale mscale_all_dim truncate short_factor long_factor low_freq_factor high_freq_factor "
    "attn_factor extrapolation_factor finetuned short_mscale long_mscale mrope_section mrope_interleaved";

constexpr std::string_view kHeadKeys = "head_dim, or hidden_size over num_attention_heads";

class RopeTranslation {
 public:
  RopeTranslation(ConfigKeys& config, std::int64_t head_length, std::int64_t context, const KeyWriter& out)
      : config_(config),
        rope_(config.nested("rope_scaling")),
        head_length_(head_length),
        context_(context),
        out_(out) {}

  void run() {
    if (is("gemma3")) {
      choose_among_layer_types();
    } else if (rope_.empty()) {
      // Otherwise rope_scaling replaces it whole, as it does in transformers.
      rope_ = config_.nested("rope_parameters");
    }
    const std::string type_key = rope_.has("rope_type") ? "rope_type" : "type";
    std::string type = rope_.text(type_key, "default");
    if (is("phi3") && (type == "su" || type == "yarn")) type = "longrope";
    if (is("phi3") && type != "default" && type != "longrope") rope_.refuse(type_key, "default or longrope");
    base_ = rope_.has("rope_theta")
                ? rope_.positive("rope_theta")
                : config_.positive(is("gptneox") ? "rotary_emb_base" : "rope_theta", is("gemma3") ? 1e6 : kUsualBase);
    turned_ = count_turned(type != "default");
    out_.real("rope.freq_base", base_);
    out_.count("rope.dimension_count", turned_);
    if (type == "linear") {
      out_.set("rope.scaling.type", {type});
      out_.real("rope.scaling.factor", rope_.positive("factor"));
    } else if (type == "dynamic") {
      out_.real(kDynamicFactorKey, rope_.positive("factor"));
    } else if (type == "yarn") {
      translate_yarn();
    } else if (type == "llama3") {
      translate_llama3();
    } else if (type == "longrope" && !is("gemma3")) {
      translate_longrope();
    } else if (type != "default") {
      rope_.refuse(type_key, is("gemma3") ? "default, linear, dynamic, yarn or llama3"
                                          : "default, linear, dynamic, yarn, llama3 or longrope");
    }
    rope_.refuse_unread(kHarmlessRopeKeys);
  }

 private:
  bool is(std::string_view architecture) const { return out_.architecture() == architecture; }

  /// Gemma 3 has settings for each type of layer, and rope_scaling adds to those of full attention.
  void choose_among_layer_types() {
    ConfigKeys all = config_.nested("rope_parameters");
    ConfigKeys sliding = all.nested("sliding_attention");
    sliding.require(sliding.has("rope_type") ? "rope_type" : "type", "default", "scaling within a sliding window");
    out_.real("rope.freq_base_swa", sliding.has("rope_theta") ? sliding.positive("rope_theta")
                                                              : config_.positive("rope_local_base_freq", kUsualBase));
    sliding.refuse_unread(kHarmlessRopeKeys);
    ConfigKeys full = all.nested("full_attention");
    full.update(rope_);
    // transformers would pass over such a block, and run the model unscaled.
    if (rope_.has("type") && !rope_.has("rope_type") && full.text("rope_type", "default") != rope_.text("type", ""))
      rope_.refuse("rope_type", "the type of scaling under this name too");
    rope_ = full;
    // transformers looks for this one outside the layer types.
    for (ConfigKeys* keys : {&all, &rope_}) {
      if (rope_.value("rope_type") == "yarn" || rope_.value("type") == "yarn")
        keys->require("truncate", true, "a Gemma 3 with such a YaRN");
    }
    all.refuse_unread(kHarmlessRopeKeys);
  }

  /// Only Phi-3 and GPT-NeoX turn a part of each head. The others ignore the share, unless they scale.
  std::int64_t count_turned(bool scales) {
    const bool turns_part = is("phi3") || is("gptneox");
    ConfigKeys& holder = rope_.has("partial_rotary_factor") ? rope_ : config_;
    const std::string key = is("gptneox") && &holder == &config_ ? "rotary_pct" : "partial_rotary_factor";
    const double share = turns_part || scales ? holder.positive(key, is("gptneox") ? 0.25 : 1) : 1;
    if (share > 1 || (share < 1 && !turns_part)) holder.refuse(key, turns_part ? "at most 1" : "1 with this rope_type");
    // GPT-NeoX takes no other notice of head_dim.
    const std::int64_t length = is("gptneox") ? config_.count("head_dim", head_length_) : head_length_;
    const auto turned = static_cast<std::int64_t>(static_cast<double>(length) * share);
    if (turned == 0 || turned % 2 != 0 || turned > head_length_) {
      const std::string expected = fmt::format("an even number of elements to turn, not {} of a head's {} ({})", turned,
                                               head_length_, kHeadKeys);
      if (share == 1 || length != head_length_) config_.refuse("head_dim", expected);
      holder.refuse(key, expected);
    }
    return turned;
  }

  /// The key at the top of the file wins, and Phi-3 has one there by default.
  double original_context() {
    constexpr std::int64_t kPhi3Context = 4096;
    const std::string key = "original_max_position_embeddings";
    const bool is_at_top = is("phi3") || (!is("gemma3") && !config_.value(key).is_null());
    ConfigKeys& holder = is_at_top ? config_ : rope_;
    const std::int64_t length = holder.count(key, is("phi3") ? kPhi3Context : context_);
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
    if (!rope_.flag("truncate", true)) out_.flag("rope.scaling.yarn_truncate", false);
    const double usual = yarn_magnitude(factor);
    const double own = rope_.positive_or_off("mscale");
    const double shared = rope_.positive_or_off("mscale_all_dim");
    const double magnitude =
        rope_.positive("attention_factor",
                       own > 0 && shared > 0 ? yarn_magnitude(factor, own) / yarn_magnitude(factor, shared) : usual);
    if (magnitude == usual) return;
    // llama.cpp reads only attn_factor, but that applies to Gemma 3's sliding layers too.
    if (is("gemma3")) {
      out_.real("rope.scaling.yarn_attn_factor", magnitude);
    } else {
      out_.real("rope.scaling.attn_factor", magnitude / usual);
    }
  }

  /// Long waves are stretched, short ones are kept, and those between are blended.
  void translate_llama3() {
    const double original = original_context();
    const double factor = rope_.positive("factor");
    const double low = rope_.positive("low_freq_factor");
    const double high = rope_.positive("high_freq_factor");
    if (high < low) rope_.refuse("high_freq_factor", "at least low_freq_factor");
    std::vector<float> factors;
    for (std::int64_t i = 0; i < turned_; i += 2) {
      const double wavelength =
          2 * std::numbers::pi * std::pow(base_, static_cast<double>(i) / static_cast<double>(turned_));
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
      if (!factors.is_array() || std::ssize(factors) != turned_ / 2 || !std::ranges::all_of(factors, is_positive)) {
        rope_.refuse(
            length + "_factor",
            fmt::format("{} positive numbers, one for each pair that partial_rotary_factor turns of a head ({})",
                        turned_ / 2, kHeadKeys));
      }
      out_.tensor(fmt::format("rope_factors_{}.weight", length), factors.get<std::vector<float>>());
    }
  }

  ConfigKeys& config_;
  ConfigKeys rope_;
  std::int64_t head_length_;
  std::int64_t context_;
  const KeyWriter& out_;
  double base_ = kUsualBase;
  std::int64_t turned_ = 0;
};

}  // namespace

void import_rope(ConfigKeys& config, std::int64_t head_length, std::int64_t context, const KeyWriter& out) {
  if (out.architecture() != "gptj") {
    RopeTranslation(config, head_length, context, out).run();
    return;
  }
  const std::int64_t turned = config.count("rotary_dim", 64);
  if (turned % 2 != 0 || turned > head_length)
    config.refuse("rotary_dim", fmt::format("an even number up to {}, which is n_embd over n_head", head_length));
  out.real("rope.freq_base", kUsualBase);
  out.count("rope.dimension_count", turned);
}

}  // namespace planish::importer::models
