// C structs that point into a tensor file's header. Each view owns what they point to, and so cannot be copied.
#pragma once

#include <deque>
#include <mutex>

#include "io/tensors/contents.h"
#include "planish/tensors.h"

namespace planish::loader {

struct Pinned {
  Pinned() = default;
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;
};

class InfoView : Pinned {
 public:
  /// `file` must outlive the view.
  explicit InfoView(const io::TensorFile& file);
  const planish_tensors_info& get() const { return info_; }

 private:
  const char* keep(std::string text) { return texts_.emplace_back(std::move(text)).c_str(); }

  std::deque<std::string> texts_;
  std::deque<planish_stored_tensor> tensors_;
  std::vector<const planish_stored_tensor*> tensor_list_;
  std::vector<const char*> notes_;
  planish_tensors_info info_{};
};

class ValuesView : Pinned {
 public:
  explicit ValuesView(HeaderValues values);
  const std::vector<planish_value>& get() const { return top_; }

 private:
  planish_value view(const char* key, const HeaderValue& value);

  HeaderValues values_;
  std::vector<planish_value> top_;
  std::deque<std::vector<planish_value>> lists_;
};

class VocabularyView : Pinned {
 public:
  explicit VocabularyView(std::vector<VocabularyEntry> entries);
  const std::vector<planish_token>& get() const { return tokens_; }

 private:
  std::vector<VocabularyEntry> entries_;
  std::vector<planish_token> tokens_;
};

/// The views that are made when they are first asked for, since a vocabulary may be large, or at fault.
struct LazyViews {
  std::mutex mutex;
  std::optional<ValuesView> metadata;
  std::optional<ValuesView> hyperparameters;
  std::optional<VocabularyView> vocabulary;
};

/// A loaded tensor. Its address is the one that the caller gets, and later releases.
class TensorView : public planish_tensor, Pinned {
 public:
  explicit TensorView(const io::LazyTensor& tensor);

 private:
  HostTensor elements_;
};

}  // namespace planish::loader
