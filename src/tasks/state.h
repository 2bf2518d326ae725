#pragma once

#include <mutex>

#include "planish/language.h"
#include "tasks/context.h"
#include "text/generation.h"
#include "text/tokenizer.h"

namespace planish::detail {

/// Throws UserError, naming `name`, unless the library is a language model's.
io::Metadata read_attachment(const planish_model_info& info, const std::string& name);

/// For libplanish, which compiles the model first.
__attribute__((visibility("default"))) LanguageModel make_language_model(run::Code code, Buffer parameters, int threads,
                                                                         std::string name, const planish_host* host);

/// What is behind a LanguageModel.
class LanguageState {
 public:
  /// `name` is for messages. Throws UserError unless `code` is a language model's.
  LanguageState(run::Code code, Buffer parameters, int threads, std::string name, const planish_host* host = nullptr);

  const run::Library& library() const { return library_; }
  tasks::Context& context() { return context_; }
  /// Throws UserError if the model has none.
  const text::Tokenizer& tokenizer();
  /// Throws UserError if they are malformed.
  text::GenerationSettings generation_settings() const { return text::GenerationSettings::read(settings_, name_); }

  /// Held during a call that uses the context.
  std::atomic<bool> is_busy = false;

 private:
  std::string name_;
  io::Metadata metadata_;
  io::Metadata settings_;  ///< The keys of `metadata_` that outlast the reading of the vocabulary.
  run::Library library_;
  tasks::Context context_;
  std::mutex tokenizer_mutex_;
  std::optional<text::Tokenizer> tokenizer_;
};

}  // namespace planish::detail
