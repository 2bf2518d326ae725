// Vocabularies from GGUF, tokenizer.json, SentencePiece and GPT-2's two files, and then text through them.
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "fuzz/packed_folder.h"
#include "import/models/importers.h"
#include "io/tensors/formats.h"
#include "text/reply_stream.h"
#include "text/sampler.h"
#include "text/tokenizer.h"

namespace planish::fuzz {
namespace {

/// Others' vocabularies go by way of GGUF's keys, as they do in a library.
io::Metadata read_keys() {
  if (const std::string gguf = PackedFolder::path("model.gguf"); std::filesystem::exists(gguf))
    return io::open_tensors(gguf).metadata;
  constexpr std::int64_t kTokens = 512;
  const nlohmann::json config{{"model_type", "gpt2"}, {"eos_token_id", 2}};
  const importer::Repository folder =
      importer::find_model(PackedFolder::path(), {.is_language_model = true}).repository;
  io::Metadata keys;
  importer::models::import_tokenizer(folder, config, kTokens, keys);
  return keys;
}

void exercise(const text::Tokenizer& tokenizer, std::string_view input) {
  constexpr std::size_t kLongest = 200;
  text::ReplyStream reply({"ab"});
  std::string pieces;
  for (text::Token token = 0; token < tokenizer.vocabulary().size() && pieces.size() < kLongest; ++token) {
    pieces += tokenizer.piece(token);
    reply.add(tokenizer.piece(token));
    tokenizer.ends_reply(token);
  }
  reply.finish();
  tokenizer.decode(tokenizer.with_begin(tokenizer.encode(pieces)));
  // What comes before the first file is the text.
  const std::string_view text = input.substr(0, std::min(input.find("\n==="), kLongest));
  tokenizer.decode(tokenizer.encode(text));
  tokenizer.encode(tokenizer.quote(text), true);
}

}  // namespace
}  // namespace planish::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace planish;
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const fuzz::PackedFolder folder(input);
  if (folder.empty()) return -1;
  try {
    const io::Metadata keys = fuzz::read_keys();
    fuzz::exercise(text::Tokenizer(text::Vocabulary::read_strictly(keys, "input"), "input"), input);
    text::Sampler({.seed = 0}, text::GenerationSettings::read(keys, "input"), {0})
        .sample(std::array{1.0F, -2.0F, 3.0F}, std::array{0, 1, 0});
  } catch (const Error&) {
    return 0;
  } catch (const nlohmann::json::exception&) {
    return 0;  // import_hugging_face makes a UserError of it.
  }
  return 0;
}
