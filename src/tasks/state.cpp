#include "tasks/state.h"

#include "base/fork.h"
#include "base/usage.h"
#include "io/tensors/containers.h"
#include "io/tensors/settings.h"

namespace planish::detail {
namespace {

tasks::RopeScaling read_rope_scaling(const io::Settings& keys) {
  return {keys.count("planish.long_rope_beyond", 0), keys.count("planish.dynamic_rope_beyond", 0)};
}

}  // namespace

io::Metadata read_attachment(const planish_model_info& info, const std::string& name) {
  if (info.attachment_size == 0) {
    throw UserError("{} was not compiled as a language model; compile a GGUF file, or a Hugging Face model with {}",
                    name, option_name("context", "N"));
  }
  const io::Bytes bytes(static_cast<const std::byte*>(info.attachment), info.attachment_size);
  return io::read_gguf({io::Source(name, Buffer::copy_of(bytes)), "", {}}).metadata;
}

LanguageModel make_language_model(run::Code code, Buffer parameters, int threads, std::string name,
                                  const planish_host* host) {
  return LanguageModel(
      std::make_shared<LanguageState>(std::move(code), std::move(parameters), threads, std::move(name), host));
}

LanguageState::LanguageState(run::Code code, Buffer parameters, int threads, std::string name, const planish_host* host)
    : name_(std::move(name)),
      metadata_(read_attachment(*code->info, name_)),
      library_(std::move(code), std::move(parameters), host),
      context_(library_, threads, io::Settings(metadata_, name_).count("planish.context_length"),
               read_rope_scaling({metadata_, name_})) {
  std::ranges::copy_if(metadata_, std::back_inserter(settings_),
                       [](const auto& entry) { return text::GenerationSettings::has_key(entry.first); });
}

const text::Tokenizer& LanguageState::tokenizer() {
  const ForkDelay delay;
  const std::scoped_lock lock(tokenizer_mutex_);
  if (!tokenizer_) {
    tokenizer_.emplace(text::Vocabulary::read(metadata_, name_), name_);
    metadata_.clear();
  }
  return *tokenizer_;
}

}  // namespace planish::detail
