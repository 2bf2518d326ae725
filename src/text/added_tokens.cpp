#include "text/added_tokens.h"

#include <algorithm>

#include "text/pattern.h"
#include "text/unicode.h"

namespace planish::text {
namespace {

/// True if Unicode's \w matches the character just before `start`, or the one at `end`.
bool touches_word(std::string_view text, std::size_t start, std::size_t end) {
  static const Pattern kWord = Pattern::regex(R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}])");
  std::size_t previous = start > 0 ? start - 1 : 0;
  while (previous > 0 && start - previous < 4 && (text[previous] & 0xc0) == 0x80) --previous;
  return kWord.occurs_in(text.substr(previous, start - previous)) ||
         kWord.occurs_in(text.substr(end, character_length(text.substr(end))));
}

}  // namespace

void AddedTokens::assign(std::vector<Entry> entries) {
  std::ranges::sort(entries, {},
                    [](const Entry& entry) { return std::pair(-std::ssize(entry.spelling), entry.token); });
  entries_ = {};
  for (Entry& entry : entries) {
    if (!entry.spelling.empty()) entries_[static_cast<unsigned char>(entry.spelling[0])].push_back(std::move(entry));
  }
}

const AddedTokens::Entry* AddedTokens::at_start_of(std::string_view text) const {
  for (const Entry& entry : entries_[static_cast<unsigned char>(text[0])]) {
    if (text.starts_with(entry.spelling)) return &entry;
  }
  return nullptr;
}

void AddedTokens::split(std::string_view text, const std::function<void(std::string_view)>& on_text,
                        const std::function<void(Token)>& on_token) const {
  std::size_t done = 0;
  // As in the tokenizers package, the search resumes at the end of a spelling, even inside white space that it
  // swallowed.
  for (std::size_t at = 0; at < text.size();) {
    const Entry* entry = at_start_of(text.substr(at));
    std::size_t start = at;
    at += entry ? entry->spelling.size() : 1;
    if (!entry || (entry->is_whole_word && touches_word(text, start, at))) continue;
    if (entry->strips_before) start = done + strip_right(text.substr(done, std::max(start, done) - done)).size();
    if (start > done) on_text(text.substr(done, start - done));
    const std::size_t spaces_from = std::max(at, done);
    done = entry->strips_after ? text.size() - strip_left(text.substr(spaces_from)).size() : at;
    if (start < done) on_token(entry->token);
  }
  if (done < text.size()) on_text(text.substr(done));
}

}  // namespace planish::text
