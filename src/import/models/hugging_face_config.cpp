#include "import/models/hugging_face_config.h"

#include "base/text.h"
#include "import/models/importers.h"
#include "import/models/rows.h"

namespace planish::importer::models {
namespace {

using Json = nlohmann::json;

/// Both are null if no family has the file's model_type.
std::pair<const Family*, const ModelType*> find_model_type(const Json& config) {
  const Json text = config.value("text_config", Json());
  for (const Family& family : families()) {
    for (const ModelType& type : family.model_types) {
      const Json inner = text.is_object() ? text.value("model_type", Json()) : Json();
      const bool has_its_text = type.text_type.empty() || inner.is_null() || inner == type.text_type;
      if (config.value("model_type", Json()) == type.name && has_its_text) return {&family, &type};
    }
  }
  return {};
}

}  // namespace

ConfigReader::ConfigReader(ConfigKeys& top, ConfigKeys& text, const Family& family, const ModelType& type,
                           io::TensorFile& model)
    : keys(text), out(model, family.architecture), family_(family) {
  for (ConfigKeys* holder : {&top, &text}) holder->require("is_causal", true, "attention in both directions");
  const std::string tie_key = "tie_word_embeddings";
  expected.is_tied =
      deciding_flag(top.has(tie_key) || type.defaults.is_tied ? top : text, tie_key, type.defaults.is_tied);
  expected.biased = family.biases;
  if (type.has_text_config && &top == &text) expected.deciding_keys.emplace_back("no text_config");
  read_sizes(type.defaults);
  read_activation();
  const std::string epsilon = spelt(family.spelling.epsilon);
  out.real(family.epsilon_key, keys.value(epsilon) == 0 ? 0 : keys.positive(epsilon, type.defaults.epsilon));
}

/// The name that the file uses, or else the family's usual one, which is the last.
std::string ConfigReader::spelt(std::string_view names) {
  const std::vector<std::string> each = split(names, ' ');
  const auto found = std::ranges::find_if(each, [&](const auto& name) { return !keys.value(name).is_null(); });
  return found == each.end() ? each.back() : *found;
}

std::int64_t ConfigReader::deciding_count(std::string_view names, std::int64_t otherwise, std::int64_t least) {
  if (names.empty()) return otherwise;
  const std::string key = spelt(names);
  const std::int64_t count = keys.count(key, otherwise, least);
  expected.deciding_keys.push_back(fmt::format("{} {}{}", key, count, keys.has(key) ? "" : " by default"));
  return count;
}

bool ConfigReader::deciding_flag(ConfigKeys& holder, const std::string& key, bool if_absent) {
  const bool flag = holder.flag(key, if_absent);
  expected.deciding_keys.push_back(fmt::format("{} {}{}", key, flag, holder.has(key) ? "" : " by default"));
  return flag;
}

void ConfigReader::read_kv_heads(std::string_view key, std::int64_t otherwise) {
  // A null gives each query head its own, whatever the default is.
  kv_heads = deciding_count(key, keys.has(std::string(key)) ? heads : otherwise);
  if (heads % kv_heads != 0)
    keys.refuse(std::string(key), fmt::format("a divisor of {}, which is {}", spelt(family_.spelling.heads), heads));
  out.count("attention.head_count_kv", kv_heads);
}

void ConfigReader::read_sizes(const ConfigDefaults& defaults) {
  const ConfigSpelling& names = family_.spelling;
  width = deciding_count(names.width, defaults.width);
  heads = deciding_count(names.heads, defaults.heads);
  const bool has_length =
      !names.head_length.empty() && (defaults.head_length > 0 || !keys.value(spelt(names.head_length)).is_null());
  if (!has_length && width % heads != 0)
    keys.refuse(spelt(names.heads), fmt::format("a divisor of {}, which is {}", spelt(names.width), width));
  head_length = deciding_count(names.head_length, defaults.head_length > 0 ? defaults.head_length : width / heads);
  if (head_length > kLongestHead)
    keys.refuse(spelt(has_length ? names.head_length : names.width), fmt::format("heads of at most {}", kLongestHead));
  layers = deciding_count(names.layers, defaults.layers);
  if (layers > kMostLayers) keys.refuse(spelt(names.layers), fmt::format("at most {}", kMostLayers));
  context = names.context.empty() ? defaults.context : keys.count(spelt(names.context), defaults.context);
  out.count("context_length", context);
  out.count("embedding_length", width);
  out.count("block_count", layers);
  hidden = deciding_count(names.hidden, defaults.hidden > 0 ? defaults.hidden : 4 * width);
  out.count("feed_forward_length", hidden);
  out.count("attention.head_count", heads);
  read_kv_heads(names.kv_heads, defaults.kv_heads > 0 ? defaults.kv_heads : heads);
  out.count("attention.key_length", head_length);
  out.count("attention.value_length", head_length);
  out.count("vocab_size", deciding_count("vocab_size", defaults.vocabulary));
}

void ConfigReader::read_activation() {
  static const std::map<std::string, std::string> kNames{
      {"silu", "silu"},           {"swish", "silu"},
      {"relu", "relu"},           {"gelu", "gelu"},
      {"gelu_python", "gelu"},    {"gelu_new", "gelu_tanh"},
      {"gelu_fast", "gelu_tanh"}, {"gelu_pytorch_tanh", "gelu_tanh"}};
  const std::string key(family_.spelling.activation);
  if (key.empty() || keys.value(key).is_null()) return;
  const auto known = kNames.find(keys.text(key, ""));
  if (known == kNames.end())
    keys.refuse(key, "one of " + join(kNames, ", ", [](const auto& entry) { return entry.first; }));
  if (known->second != family_.activation) out.set("planish.activation", {known->second});
}

std::int64_t ConfigReader::read_window(std::int64_t if_absent) {
  if (!keys.has("sliding_window")) return if_absent;
  return keys.value("sliding_window").is_null() ? 0 : keys.count("sliding_window");
}

void ConfigReader::read_experts(const ExpertSpelling& spelling) {
  const std::int64_t count = deciding_count(spelling.count_key, spelling.count);
  const std::string used_key(spelling.used_key);
  const std::int64_t used = keys.count(used_key, spelling.used);
  if (used > count) keys.refuse(used_key, fmt::format("at most {}, which is {}", spelt(spelling.count_key), count));
  out.count("expert_count", count);
  out.count("expert_used_count", used);
  if (!spelling.hidden_key.empty())
    out.count("expert_feed_forward_length", deciding_count(spelling.hidden_key, spelling.hidden));
}

std::vector<char> ConfigReader::find_layers(const std::string& type,
                                            const std::function<bool(std::int64_t)>& otherwise) {
  const Json& types = keys.value("layer_types");
  const auto is_known = [&](const Json& each) { return each == type || each == "full_attention"; };
  if (!types.is_null() && (!types.is_array() || std::ssize(types) != layers || !std::ranges::all_of(types, is_known)))
    keys.refuse("layer_types",
                fmt::format("{} or full_attention for each layer, and num_hidden_layers is {}", type, layers));
  if (!types.is_null()) expected.deciding_keys.emplace_back("layer_types");
  std::vector<char> flags(layers);
  for (std::int64_t layer = 0; layer < layers; ++layer)
    flags[layer] = (types.is_null() ? otherwise(layer) : types[layer] == type) ? 1 : 0;
  return flags;
}

void ConfigReader::read_layer_types(std::int64_t window, const std::function<bool(std::int64_t)>& slides,
                                    const WindowDefaults& defaults) {
  const std::vector<char> flags = find_layers("sliding_attention", slides);
  if (std::ranges::count(flags, 1) == 0 && defaults.length == 0) return;
  if (window == 0) keys.refuse("sliding_window", "a length, as some layer_types are sliding_attention");
  out.count("attention.sliding_window", window);
  const auto has_period = [&](std::int64_t period) {
    return std::ranges::all_of(row_range(0, layers), [&](std::int64_t layer) {
      return (flags[layer] != 0) == slides_in_period(layer, period);
    });
  };
  if (has_period(defaults.period)) return;
  // Only recent versions of llama.cpp read a flag for each layer.
  if (const std::int64_t period = std::ranges::find(flags, 0) - flags.begin() + 1; has_period(period)) {
    out.count("attention.sliding_window_pattern", period);
  } else {
    out.flags("attention.sliding_window_pattern", flags);
  }
}

bool describes_known_model(const std::string& config) {
  try {
    return find_model_type(read_json(config)).first != nullptr;
  } catch (const Error&) {
    return false;  // Whoever needs the file will say what is wrong with it.
  }
}

std::string known_model_types() {
  const auto spelt = [](const ModelType& type) {
    return type.text_type.empty() ? std::string(type.name) : fmt::format("{} around {}", type.name, type.text_type);
  };
  return join(families(), ", ", [&](const Family& family) { return join(family.model_types, ", ", spelt); });
}

ExpectedTensors import_config(const Json& config, io::TensorFile& model) {
  ConfigKeys top(config, model.name);
  const auto [family, type] = find_model_type(config);
  if (!family) {
    const Json& text = top.value("text_config");
    const std::string inner = text.is_object() ? top.nested("text_config").text("model_type", "") : "";
    throw io::bad_file(io::Cause::unknown_architecture, {model.name},
                       "unknown architecture '{}'{} as the model_type of config.json; the known language models are {}",
                       top.text("model_type", ""), inner.empty() ? "" : fmt::format(" around '{}'", inner),
                       known_model_types());
  }
  set_key(model.metadata, "general.architecture", {std::string(family->architecture)});
  ConfigKeys text = type->has_text_config ? top.nested("text_config") : ConfigKeys(Json::object(), model.name);
  ConfigReader reader(top, text.empty() ? top : text, *family, *type, model);
  type->read(reader);
  for (const ConfigKeys* keys : {&top, &text}) keys->refuse_unread(harmless_config_keys());
  return reader.expected;
}

}  // namespace planish::importer::models
