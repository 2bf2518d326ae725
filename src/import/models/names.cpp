#include "import/models/names.h"

#include <charconv>

#include "base/text.h"
#include "import/models/rows.h"

namespace planish::importer::models {
namespace {

using io::Cause;
using io::LazyTensor;

enum Side : std::uint8_t { kGgufSide, kOwnSide };

/// The other side of the first pair in `stems` that has `stem` on this side, or an empty string.
std::string translate_stem(std::string_view stems, Side side, const std::string& stem) {
  for (const std::string& pair : split(stems, ' ')) {
    const std::vector<std::string> sides = split(pair, '=');
    if (sides.size() == 2 && sides[side] == stem) return sides[1 - side];
  }
  return {};
}

bool is_number(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

std::string without_layer(const std::string& gguf) {
  return layer_of(gguf) < 0 ? gguf : gguf.substr(gguf.find('.', gguf.find('.') + 1) + 1);
}

/// A name within a layer, with a `*` in the place of an expert's number.
struct NamePattern {
  explicit NamePattern(const std::string& name) {
    std::vector<std::string> parts = split(name, '.');
    if (const auto found = std::ranges::find_if(parts, is_number); found != parts.end())
      expert = std::exchange(*found, "*");
    text = join(parts, ".");
  }

  std::string filled(std::string other) const {
    const std::size_t star = other.find('*');
    return star == std::string::npos ? other : other.replace(star, 1, expert);
  }

  std::string text;
  std::string expert;
};

}  // namespace

bool TensorNames::is_needed(std::string_view own_name) const {
  const auto is_in_name = [&](const std::string& word) {
    return !word.empty() && own_name.find(word) != std::string::npos;
  };
  return !lists("*.attn.bias *.attention.bias *.masked_bias *.inv_freq", own_name) &&
         std::ranges::none_of(split(format_->skipped, ' '), is_in_name);
}

LazyTensor TensorNames::in_gguf_layout(const LazyTensor& tensor, const io::Settings& keys) const {
  if (is_transposed(tensor)) return transposed(tensor);
  return format_->to_gguf && tensor.byte_count() > 0 && !tensor.shape().empty() ? format_->to_gguf(tensor, keys)
                                                                                : tensor;
}

LazyTensor TensorNames::adopt(const LazyTensor& tensor, const std::string& file) {
  // TensorFlow's names have slashes, as in model/h0/ln_1/g.
  std::string dotted = tensor.name();
  std::ranges::replace(dotted, '/', '.');
  std::vector<std::string> parts = split(dotted, '.');
  const auto take = [&] {
    std::string first = std::move(parts.front());
    parts.erase(parts.begin());
    return first;
  };
  std::string root;
  while (parts.size() > 1 && (lists("model transformer language_model", parts[0]) || lists(format_->root, parts[0])))
    root += take() + ".";
  const std::string_view kind = !parts.empty() && lists("bias b", parts.back()) ? "bias" : "weight";
  std::string ending;
  if (parts.size() > 1 && lists("weight bias w g b", parts.back())) {
    ending = "." + parts.back();
    parts.pop_back();
  }
  std::string layer;
  if (parts.size() > 2 && lists("layers h blocks", parts[0]) && is_number(parts[1])) {
    layers_ = take() + ".";
    layer = take();
  } else if (parts.size() > 1 && parts[0].starts_with('h') && is_number(parts[0].substr(1))) {
    layers_ = "h";
    layer = take().substr(1);
  }
  if (!layer.empty()) root_ = root;
  const NamePattern own(join(parts, "."));
  std::string within = translate_stem(format_->whole_names, kOwnSide, own.text + ending);
  if (within.empty()) {
    const std::string stem = translate_stem(format_->names, kOwnSide, own.text);
    if (stem.empty())
      throw io::bad_file(Cause::unknown_tensor, {file, tensor.name()}, "a {} model has no use for it", architecture_);
    stems_seen_[stem] = own.text;
    within = fmt::format("{}.{}", stem, kind);
  }
  if (!layer.empty()) kinds_seen_[within] = own.text + ending;
  const std::string gguf = (layer.empty() ? "" : "blk." + layer + ".") + own.filled(within);
  if (const auto [first, is_new] = own_.emplace(gguf, tensor.name()); !is_new) {
    throw io::bad_file(Cause::bad_name, {file, tensor.name()}, "it has the same place in the model as '{}'",
                       first->second);
  }
  return tensor.renamed(gguf);
}

void TensorNames::derive(const std::string& gguf, const std::string& source) {
  if (!format_ || gguf == source) return;
  derived_.insert(gguf);
  own_[gguf] = own(source);
  const NamePattern pattern(without_layer(source));
  if (const auto seen = kinds_seen_.find(pattern.text); seen != kinds_seen_.end())
    kinds_seen_[without_layer(gguf)] = pattern.filled(seen->second);
}

std::string TensorNames::own(const std::string& gguf) const {
  if (const auto found = own_.find(gguf); found != own_.end()) return found->second;
  if (!format_) return gguf;
  const std::string layer = layer_of(gguf) < 0 ? "" : fmt::format("{}{}.", layers_, layer_of(gguf));
  const NamePattern pattern(without_layer(gguf));
  const auto seen = kinds_seen_.find(pattern.text);
  const std::string whole =
      seen != kinds_seen_.end() ? seen->second : translate_stem(format_->whole_names, kGgufSide, pattern.text);
  if (!whole.empty() && !format_->has_tensorflow_names) return root_ + layer + pattern.filled(whole);
  const std::string stem = stem_of(pattern.text);
  std::string name =
      stems_seen_.contains(stem) ? stems_seen_.at(stem) : translate_stem(format_->names, kGgufSide, stem);
  if (name.empty()) return gguf;
  name = layer + pattern.filled(name);
  const bool is_bias = gguf.ends_with(".bias");
  if (!format_->has_tensorflow_names)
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
  refuse(model, gguf, tensor.shape() == shape ? Cause::unknown_element_type : Cause::wrong_shape,
         fmt::format("{}the hyperparameters call for real numbers of shape [{}], but it is {}",
                     derived_.contains(gguf) ? fmt::format("where it becomes {}, ", gguf) : "",
                     join(as_stored(shape), ","), describe(tensor.dtype(), as_stored(tensor.shape()))));
}

void TensorNames::refuse(const io::TensorFile& model, const std::string& gguf, Cause cause,
                         std::string_view problem) const {
  throw io::bad_file(cause, {model.name, own(gguf)}, "{}{}{}", problem,
                     deciding_keys.empty() ? "" : "; config.json has ", deciding_keys);
}

bool TensorNames::is_transposed(const LazyTensor& tensor) const {
  return format_ && format_->is_transposed && tensor.name().starts_with("blk.") && tensor.shape().size() == 2 &&
         !is_quantized(tensor.dtype());
}

std::string stem_of(const std::string& gguf) {
  const std::string name = without_layer(gguf);
  return name.substr(0, name.rfind('.'));
}

std::int64_t layer_of(const std::string& gguf) {
  constexpr std::string_view kPrefix = "blk.";
  if (!gguf.starts_with(kPrefix)) return -1;
  std::int64_t layer = -1;
  const char* const end = std::from_chars(gguf.data() + kPrefix.size(), gguf.data() + gguf.size(), layer).ptr;
  return *end == '.' ? layer : -1;
}

}  // namespace planish::importer::models
