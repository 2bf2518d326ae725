#include "import/models/names.h"

#include <array>

#include "import/models/words.h"

namespace planish::importer::models {
namespace {

using io::Cause;
using io::LazyTensor;

/// How the checkpoints of some architectures name their tensors.
struct Dialect {
  std::string_view architectures;
  bool is_only_legacy;
  std::string_view stems;  ///< GGUF's, an equals sign and their own. Of two for one tensor, the usual one is first.
};

/// The first row that fits wins.
constexpr auto kDialects = std::to_array<Dialect>({
    {"llama", true,
     "token_embd=tok_embeddings output_norm=norm output=output attn_norm=attention_norm attn_q=attention.wq "
     "attn_k=attention.wk attn_v=attention.wv attn_output=attention.wo ffn_norm=ffn_norm ffn_gate=feed_forward.w1 "
     "ffn_down=feed_forward.w2 ffn_up=feed_forward.w3"},
    {"bloom", true,
     "token_embd=tok_embeddings token_embd_norm=norm output_norm=output_norm output=output attn_norm=attention_norm "
     "attn_qkv=attention.query_key_value attn_output=attention.wo ffn_norm=ffn_norm ffn_up=feed_forward.w1 "
     "ffn_down=feed_forward.w2"},
    {"llama qwen2 qwen3", false,
     "token_embd=embed_tokens output_norm=norm output=lm_head attn_norm=input_layernorm attn_q=self_attn.q_proj "
     "attn_k=self_attn.k_proj attn_v=self_attn.v_proj attn_q_norm=self_attn.q_norm attn_k_norm=self_attn.k_norm "
     "attn_output=self_attn.o_proj ffn_norm=post_attention_layernorm ffn_gate=mlp.gate_proj ffn_up=mlp.up_proj "
     "ffn_down=mlp.down_proj"},
    {"gemma2 gemma3", false,
     "token_embd=embed_tokens output_norm=norm output=lm_head attn_norm=input_layernorm attn_q=self_attn.q_proj "
     "attn_k=self_attn.k_proj attn_v=self_attn.v_proj attn_q_norm=self_attn.q_norm attn_k_norm=self_attn.k_norm "
     "attn_output=self_attn.o_proj post_attention_norm=post_attention_layernorm ffn_norm=pre_feedforward_layernorm "
     "ffn_gate=mlp.gate_proj ffn_up=mlp.up_proj ffn_down=mlp.down_proj post_ffw_norm=post_feedforward_layernorm"},
    {"phi3", false,
     "token_embd=embed_tokens output_norm=norm output=lm_head attn_norm=input_layernorm attn_qkv=self_attn.qkv_proj "
     "attn_output=self_attn.o_proj ffn_norm=post_attention_layernorm ffn_up=mlp.gate_up_proj ffn_down=mlp.down_proj"},
    {"gpt2", false,
     "token_embd=wte position_embd=wpe output_norm=ln_f output=lm_head attn_norm=ln_1 attn_qkv=attn.c_attn "
     "attn_output=attn.c_proj ffn_norm=ln_2 ffn_up=mlp.c_fc ffn_down=mlp.c_proj"},
    {"gptj", false,
     "token_embd=wte output_norm=ln_f output=lm_head attn_norm=ln_1 attn_q=attn.q_proj attn_k=attn.k_proj "
     "attn_v=attn.v_proj attn_output=attn.out_proj ffn_up=mlp.fc_in ffn_down=mlp.fc_out"},
    {"gptneox", false,
     "token_embd=embed_in output_norm=final_layer_norm output=embed_out output=lm_head attn_norm=input_layernorm "
     "attn_qkv=attention.query_key_value attn_output=attention.dense ffn_norm=post_attention_layernorm "
     "ffn_up=mlp.dense_h_to_4h ffn_down=mlp.dense_4h_to_h"},
    {"bloom falcon", false,
     "token_embd=word_embeddings token_embd_norm=word_embeddings_layernorm output_norm=ln_f output=lm_head "
     "attn_norm=input_layernorm attn_norm=ln_mlp attn_norm_2=ln_attn attn_qkv=self_attention.query_key_value "
     "attn_output=self_attention.dense ffn_norm=post_attention_layernorm ffn_up=mlp.dense_h_to_4h "
     "ffn_down=mlp.dense_4h_to_h"},
    {"mpt", false,
     "token_embd=wte output_norm=norm_f output=lm_head attn_norm=norm_1 attn_qkv=attn.Wqkv attn_output=attn.out_proj "
     "ffn_norm=norm_2 ffn_up=ffn.up_proj ffn_down=ffn.down_proj"},
});

enum Side : std::uint8_t { kGgufSide, kOwnSide };

/// The other side of the first pair in `stems` that has `stem` on this side, or an empty string.
std::string translate_stem(std::string_view stems, Side side, const std::string& stem) {
  for (const std::string& pair : split(stems, ' ')) {
    const std::vector<std::string> sides = split(pair, '=');
    if (sides[side] == stem) return sides[1 - side];
  }
  return {};
}

bool is_number(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

}  // namespace

TensorNames::TensorNames(std::string_view architecture, bool is_legacy)
    : architecture_(architecture),
      is_legacy_(is_legacy),
      stems_(std::ranges::find_if(kDialects, [&](const Dialect& dialect) {
               return lists(dialect.architectures, architecture) && (is_legacy || !dialect.is_only_legacy);
             })->stems) {}

LazyTensor TensorNames::adopt(const LazyTensor& tensor, const std::string& file) {
  // A legacy GPT-2 has TensorFlow's names, such as model/h0/ln_1/g.
  std::string dotted = tensor.name();
  std::ranges::replace(dotted, '/', '.');
  std::vector<std::string> parts = split(dotted, '.');
  const auto take = [&] {
    std::string first = std::move(parts.front());
    parts.erase(parts.begin());
    return first;
  };
  std::string root;
  while (parts.size() > 1 && lists("model transformer gpt_neox language_model", parts[0])) root += take() + ".";
  const std::string_view kind = !parts.empty() && lists("bias b", parts.back()) ? "bias" : "weight";
  if (parts.size() > 1 && lists("weight bias w g b", parts.back())) parts.pop_back();
  std::string layer;
  if (parts.size() > 2 && lists("layers h blocks", parts[0]) && is_number(parts[1])) {
    layers_ = take() + ".";
    layer = take();
  } else if (parts.size() > 1 && parts[0].starts_with('h') && is_number(parts[0].substr(1))) {
    layers_ = "h";
    layer = take().substr(1);
  }
  if (!layer.empty()) root_ = root;
  const std::string stem = translate_stem(stems_, kOwnSide, join(parts, "."));
  if (stem.empty()) {
    throw io::FormatError(Cause::unknown_tensor, {file, tensor.name()}, "a {} model has no use for it", architecture_);
  }
  stems_seen_[stem] = join(parts, ".");
  const std::string gguf = fmt::format("{}{}.{}", layer.empty() ? "" : "blk." + layer + ".", stem, kind);
  if (const auto [first, is_new] = own_.emplace(gguf, tensor.name()); !is_new) {
    throw io::FormatError(Cause::bad_name, {file, tensor.name()}, "it has the same place in the model as '{}'",
                          first->second);
  }
  return tensor.renamed(gguf);
}

std::string TensorNames::own(const std::string& gguf) const {
  if (const auto found = own_.find(gguf); found != own_.end()) return found->second;
  if (stems_.empty()) return gguf;
  const std::string stem = stem_of(gguf);
  std::string name = stems_seen_.contains(stem) ? stems_seen_.at(stem) : translate_stem(stems_, kGgufSide, stem);
  if (name.empty()) return gguf;
  if (gguf.starts_with("blk.")) name = fmt::format("{}{}.{}", layers_, split(gguf, '.')[1], name);
  const bool is_bias = gguf.ends_with(".bias");
  if (!is_legacy_ || architecture_ != "gpt2")
    return fmt::format("{}{}.{}", stem == "output" ? "" : root_, name, is_bias ? "bias" : "weight");
  name = root_ + name + (is_bias ? ".b" : stem.ends_with("_norm") ? ".g" : gguf.starts_with("blk.") ? ".w" : "");
  std::ranges::replace(name, '.', '/');
  return name;
}

const LazyTensor& TensorNames::at(const io::TensorFile& model, const std::string& gguf) const {
  if (const LazyTensor* found = model.find(gguf)) return *found;
  refuse(model, gguf, Cause::unknown_tensor, "it is missing");
}

const LazyTensor& TensorNames::at(const io::TensorFile& model, const std::string& gguf, const Extents& shape) const {
  const LazyTensor& tensor = at(model, gguf);
  if (tensor.shape() == shape && (is_float(tensor.dtype()) || is_quantized(tensor.dtype()))) return tensor;
  const auto as_stored = [&](Extents extents) {
    if (is_transposed(tensor)) std::ranges::reverse(extents);
    return extents;
  };
  refuse(model, gguf, Cause::wrong_size,
         fmt::format("the hyperparameters call for real numbers of shape [{}], but it is {}",
                     join(as_stored(shape), ","), describe(tensor.dtype(), as_stored(tensor.shape()))));
}

void TensorNames::refuse(const io::TensorFile& model, const std::string& gguf, Cause cause,
                         std::string_view problem) const {
  throw io::FormatError(cause, {model.name, own(gguf)}, "{}{}{}", problem,
                        deciding_keys.empty() ? "" : "; config.json has ", deciding_keys);
}

bool TensorNames::is_transposed(const LazyTensor& tensor) const {
  return architecture_ == "gpt2" && !is_legacy_ && tensor.name().starts_with("blk.") && tensor.shape().size() == 2;
}

std::string stem_of(const std::string& gguf) {
  const std::size_t end = gguf.rfind('.');
  const std::size_t start = gguf.rfind('.', end - 1) + 1;
  return gguf.substr(start, end - start);
}

bool is_derived_buffer(std::string_view name) {
  return lists("*.attn.bias *.attention.bias *.masked_bias *.inv_freq", name);
}

}  // namespace planish::importer::models
