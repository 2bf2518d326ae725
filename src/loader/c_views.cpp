#include "loader/c_views.h"

#include <cmath>

#include "run/abi_types.h"

namespace planish::loader {

InfoView::InfoView(const io::TensorFile& file) {
  for (const io::LazyTensor& tensor : file.tensors()) {
    tensors_.push_back({.size = sizeof(planish_stored_tensor),
                        .name = tensor.name().c_str(),
                        .type = keep(std::string(name_of(tensor.dtype()))),
                        .dtype = run::to_abi(io::value_type(tensor.dtype())),
                        .ndim = static_cast<std::int32_t>(tensor.shape().size()),
                        .shape = tensor.shape().data(),
                        .nbytes = tensor.byte_count()});
    tensor_list_.push_back(&tensors_.back());
  }
  for (const std::string& note : file.notes) notes_.push_back(note.c_str());
  info_ = {.size = sizeof info_,
           .path = file.name.c_str(),
           .container = file.container.c_str(),
           .version = file.version.value_or(-1),
           .file_type = keep(file.file_type()),
           .architecture = keep(io::architecture_of(file)),
           .num_tensors = tensor_list_.size(),
           .tensors = tensor_list_.data(),
           .num_notes = notes_.size(),
           .notes = notes_.data()};
}

ValuesView::ValuesView(HeaderValues values) : values_(std::move(values)) {
  for (const auto& [key, value] : values_) top_.push_back(view(key.c_str(), value));
}

planish_value ValuesView::view(const char* key, const HeaderValue& value) {
  const auto& content = value.content;
  if (const auto* flag = std::get_if<bool>(&content)) return {PLANISH_VALUE_BOOL, key, *flag ? 1 : 0};
  if (const auto* number = std::get_if<std::int64_t>(&content)) return {PLANISH_VALUE_INTEGER, key, *number};
  if (const auto* number = std::get_if<std::uint64_t>(&content))
    return {PLANISH_VALUE_UNSIGNED, key, static_cast<std::int64_t>(*number)};
  if (const auto* number = std::get_if<double>(&content))
    return {.kind = PLANISH_VALUE_REAL, .key = key, .real = *number};
  if (const auto* text = std::get_if<std::string>(&content))
    return {.kind = PLANISH_VALUE_TEXT, .key = key, .text = text->c_str(), .length = text->size()};
  std::vector<planish_value>& items = lists_.emplace_back();
  for (const HeaderValue& item : value.items()) items.push_back(view(nullptr, item));
  return {.kind = PLANISH_VALUE_LIST, .key = key, .items = items.data(), .length = items.size()};
}

VocabularyView::VocabularyView(std::vector<VocabularyEntry> entries) : entries_(std::move(entries)) {
  for (const auto& [text, score] : entries_) tokens_.push_back({text.c_str(), text.size(), score.value_or(NAN)});
}

TensorView::TensorView(const io::LazyTensor& tensor) : planish_tensor{} {
  const auto [type, extents] = io::array_form(tensor);
  elements_ = HostTensor(type, extents, tensor.load().buffer());
  data = const_cast<std::byte*>(elements_.buffer().data());
  device = {PLANISH_CPU, 0};
  ndim = elements_.rank();
  dtype = run::to_abi(type);
  shape = elements_.shape().data();
}

}  // namespace planish::loader
