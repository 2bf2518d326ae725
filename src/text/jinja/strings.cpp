// The methods of Python's strings.
//
// The tokenizer hides a control token's spelling in a message by putting a byte that is no character inside it. Every
// method here must carry such a byte through, as one character that has no case and no class.
#include <algorithm>
#include <map>
#include <optional>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/letter_case.h"
#include "text/pattern.h"
#include "text/unicode.h"

namespace planish::text::jinja {
namespace {

using enum TemplateValue::Kind;
using StringMethod = TemplateValue (*)(const std::string& text, const Arguments& arguments);

constexpr std::size_t kNowhere = std::string_view::npos;
constexpr std::int64_t kEveryTime = -1;

/// Python's white space is Unicode's, and the four ASCII separators.
bool is_python_space(std::string_view character) {
  return (character[0] >= '\x1c' && character[0] <= '\x1f') || strip_left(character).empty();
}

std::string_view stripped(std::string_view text, const TemplateValue& unwanted, bool left, bool right) {
  const List set = unwanted.is_absent() ? List() : TemplateValue(unwanted.string()).items();
  const auto is_unwanted = [&](std::string_view character) {
    spend(1 + set.size() / 4);
    return unwanted.is_absent() ? is_python_space(character)
                                : std::ranges::count(set, character, &TemplateValue::string) > 0;
  };
  for (std::string_view rest = text; left && !rest.empty() && is_unwanted(take_character(rest));) text = rest;
  for (std::string_view rest = text; right && !rest.empty() && is_unwanted(take_last_character(rest));) text = rest;
  return text;
}

template <bool kLeft, bool kRight>
TemplateValue strip_ends(const std::string& text, const Arguments& arguments) {
  return stripped(text, arguments.get(0, "chars"), kLeft, kRight);
}

/// As `text.rfind`, and charged for its worst case.
std::size_t find_last(std::string_view text, std::string_view part) {
  const std::size_t at = [&] {
    for (std::size_t end = text.size(); end >= part.size(); --end) {
      if (part.empty() || text[end - 1] == part.back()) {
        spend_on(part.size());
        if (text.substr(0, end).ends_with(part)) return end - part.size();
      }
    }
    return kNowhere;
  }();
  spend((text.size() - (at == kNowhere ? 0 : at)) / 8);
  return at;
}

/// Removes the next part from one end of `text`, with the separator. Nothing if there is no separator.
std::optional<std::string_view> take_part(std::string_view& text, const TemplateValue& separator, bool from_right) {
  std::size_t at = kNowhere;
  std::size_t length = 0;
  if (separator.is_absent()) {
    for (std::string_view rest = text; at == kNowhere && !rest.empty();) {
      const std::string_view character = from_right ? take_last_character(rest) : take_character(rest);
      length = character.size();
      if (is_python_space(character)) at = character.data() - text.data();
    }
  } else {
    length = separator.string().size();
    if (length == 0) throw UserError("the separator is empty");
    at = from_right ? find_last(text, separator.string()) : find_text(text, separator.string());
  }
  if (at == kNowhere) return std::nullopt;
  const std::string_view before = text.substr(0, at);
  const std::string_view after = text.substr(at + length);
  text = from_right ? before : after;
  return from_right ? after : before;
}

/// A negative `most` allows any number of cuts.
List split_text(std::string_view text, const TemplateValue& separator, std::int64_t most, bool from_right) {
  List parts;
  const bool by_space = separator.is_absent();
  if (by_space) spend(text.size() / 8);
  while (true) {
    if (by_space) text = stripped(text, {}, !from_right, from_right);
    const auto part = std::ssize(parts) == most ? std::nullopt : take_part(text, separator, from_right);
    if (!part) break;
    parts.emplace_back(*part);
  }
  if (!by_space || !text.empty()) parts.emplace_back(text);
  if (from_right) std::ranges::reverse(parts);
  return parts;
}

template <bool kFromRight>
TemplateValue split_method(const std::string& text, const Arguments& arguments) {
  return split_text(text, arguments.get(0, "sep"), arguments.get(1, "maxsplit", kEveryTime).integer(), kFromRight);
}

template <bool kFromRight>
TemplateValue partition_method(const std::string& text, const Arguments& arguments) {
  const TemplateValue separator = arguments.get(0, "").string();
  const List parts = split_text(text, separator, 1, kFromRight);
  if (parts.size() == 2) return TemplateValue::tuple({parts[0], separator, parts[1]});
  return TemplateValue::tuple(kFromRight ? List{"", "", text} : List{text, "", ""});
}

TemplateValue split_lines(const std::string& text, const Arguments& arguments) {
  constexpr std::u32string_view kBreaks = U"\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029";
  const bool keeps_ends = arguments.get(0, "keepends").truth();
  spend(text.size() / 4);
  List lines;
  const char* start = text.data();
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view character = take_character(rest);
    const bool is_break = kBreaks.find(static_cast<char32_t>(first_code(character))) != kNowhere;
    if (character == "\r" && rest.starts_with('\n')) rest.remove_prefix(1);
    if (!is_break && !rest.empty()) continue;
    lines.emplace_back(std::string_view(start, is_break && !keeps_ends ? character.data() : rest.data()));
    start = rest.data();
  }
  return lines;
}

TemplateValue replace_text(const std::string& text, const Arguments& arguments) {
  const std::string old = arguments.get(0, "old").str();
  const std::string with = arguments.get(1, "new").str();
  std::int64_t most = arguments.get(2, "count", kEveryTime).integer();
  if (!old.empty()) return joined(split_text(text, old, most, false), with);
  BudgetedText result;
  std::string_view rest = text;
  for (bool is_done = false; most != 0 && !is_done; most -= most > 0 ? 1 : 0) {
    is_done = rest.empty();
    (result += with) += take_character(rest);
  }
  return (result += rest).str();
}

TemplateValue join_strings(const std::string& separator, const Arguments& arguments) {
  const List parts = arguments.get(0, "").items();
  for (const TemplateValue& part : parts) part.string();
  return joined(parts, separator);
}

/// The part of a text between the positions that follow a search's first argument, and the characters before it.
struct SearchWindow {
  SearchWindow(const std::string& whole, const Arguments& arguments) : text(whole) {
    if (arguments.positional.size() < 2) return;
    const std::int64_t count = TemplateValue(whole).length();
    const auto place = [&](const TemplateValue& given, std::int64_t otherwise) {
      if (given.is_absent()) return otherwise;
      return given.integer() < 0 ? std::max<std::int64_t>(given.integer() + count, 0) : given.integer();
    };
    offset = place(arguments.get(1, ""), 0);
    const std::int64_t length = std::min<std::int64_t>(place(arguments.get(2, ""), count), count) - offset;
    exists = length >= 0;
    text = skip_characters(text, offset);
    text.remove_suffix(skip_characters(text, std::max<std::int64_t>(length, 0)).size());
  }

  std::string_view text;
  std::int64_t offset = 0;
  bool exists = true;  ///< False if the start is past the end, where not even an empty string is found.
};

template <bool kFromRight, bool kMustFind>
TemplateValue find_method(const std::string& text, const Arguments& arguments) {
  const SearchWindow window(text, arguments);
  const TemplateValue part = arguments.get(0, "");
  const std::size_t at = kFromRight ? find_last(window.text, part.string()) : find_text(window.text, part.string());
  if (window.exists && at != kNowhere) return window.offset + TemplateValue(window.text.substr(0, at)).length();
  if (kMustFind) throw UserError("the string has no {}", part.repr().substr(0, 40));
  return std::int64_t{-1};
}

TemplateValue count_method(const std::string& text, const Arguments& arguments) {
  const SearchWindow window(text, arguments);
  const TemplateValue part = arguments.get(0, "");
  if (part.string().empty()) return window.exists ? TemplateValue(window.text).length() + 1 : 0;
  return static_cast<std::int64_t>(split_text(window.text, part, kEveryTime, false).size()) - 1;
}

template <bool kAtEnd>
TemplateValue has_affix(const std::string& text, const Arguments& arguments) {
  const SearchWindow window(text, arguments);
  const TemplateValue given = arguments.get(0, "");
  return window.exists && std::ranges::any_of(given.is(list) ? given.items() : List{given}, [&](const auto& part) {
           spend_on(part.string().size());
           return kAtEnd ? window.text.ends_with(part.string()) : window.text.starts_with(part.string());
         });
}

template <bool kAtEnd>
TemplateValue remove_affix(const std::string& text, const Arguments& arguments) {
  const std::string affix = arguments.get(0, "").string();
  const std::size_t length = has_affix<kAtEnd>(text, {{affix}}).truth() ? affix.size() : 0;
  return text.substr(kAtEnd ? 0 : length, text.size() - length);
}

/// Maps each character to the case that `choose` picks for it, given the character before.
std::string recased(std::string_view text, LetterCase (*choose)(std::string_view before, std::string_view character)) {
  spend(4 * text.size());
  std::string result;
  std::string_view before;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view character = take_character(rest);
    result += in_case(choose(before, character), character, text);
    before = character;
  }
  return result;
}

template <LetterCase kWanted>
TemplateValue all_in_case(const std::string& text, const Arguments& /*arguments*/) {
  spend(2 * text.size());
  return in_case(kWanted, text);
}

TemplateValue capitalize_text(const std::string& text, const Arguments& /*arguments*/) {
  return recased(text, [](std::string_view before, std::string_view) {
    return before.empty() ? LetterCase::title : LetterCase::lower;
  });
}

TemplateValue title_text(const std::string& text, const Arguments& /*arguments*/) {
  return recased(text, [](std::string_view before, std::string_view) {
    return is_cased(before) ? LetterCase::lower : LetterCase::title;
  });
}

TemplateValue swap_case(const std::string& text, const Arguments& /*arguments*/) {
  return recased(text, [](std::string_view, std::string_view character) {
    return in_case(LetterCase::lower, character) == character ? LetterCase::upper : LetterCase::lower;
  });
}

template <char kAlignment>
TemplateValue justify(const std::string& text, const Arguments& arguments) {
  const std::int64_t width = arguments.get(0, "width").integer();
  const TemplateValue fill = arguments.get(1, "", " ");
  if (fill.length() != 1) throw UserError("the fill must be one character");
  const std::int64_t missing =
      std::max<std::int64_t>(std::max<std::int64_t>(width, 0) - TemplateValue(text).length(), 0);
  // Python's center gives the odd character to the left only if the width is odd.
  const std::int64_t left = kAlignment == '<' ? 0 : kAlignment == '>' ? missing : missing / 2 + (missing & width & 1);
  return apply_operator("*", fill, left).string() + text + apply_operator("*", fill, missing - left).string();
}

TemplateValue zero_fill(const std::string& text, const Arguments& arguments) {
  const std::size_t sign = text.starts_with('+') || text.starts_with('-') ? 1 : 0;
  const std::int64_t width = std::max<std::int64_t>(arguments.get(0, "").integer(), 0);
  return text.substr(0, sign) +
         justify<'>'>(text.substr(sign), {{width - static_cast<std::int64_t>(sign), "0"}}).string();
}

/// Each test of a string's characters, as an expression that the whole string must match.
const std::map<std::string, Pattern>& string_tests() {
  const auto whole = [](std::string_view expression) { return Pattern::regex(fmt::format(R"(\A{}\z)", expression)); };
  constexpr std::string_view kDigits =
      R"([\d\u00b2\u00b3\u00b9\u1369-\u1371\u19da\u2070\u2074-\u2079\u2080-\u2089\u2460-\u2468\u2474-\u247c\u2488-\u2490)"
      R"(\u24ea\u24f5-\u24fd\u24ff\u2776-\u277e\u2780-\u2788\u278a-\u2792]++)";
  static const std::map<std::string, Pattern> kTests{{"isalnum", whole(R"([\p{L}\p{N}]++)")},
                                                     {"isalpha", whole(R"(\p{L}++)")},
                                                     {"isascii", whole(R"(\p{ASCII}*+)")},
                                                     {"isdecimal", whole(R"(\d++)")},
                                                     {"isdigit", whole(kDigits)},
                                                     {"islower", whole(R"(\P{Cased}*+\p{Lower}[^\p{Upper}\p{Lt}]*+)")},
                                                     {"isspace", whole(R"([\s\x1c-\x1f]++)")},
                                                     {"isupper", whole(R"(\P{Cased}*+\p{Upper}[^\p{Lower}\p{Lt}]*+)")}};
  return kTests;
}

const std::map<std::string, StringMethod>& string_methods() {
  static const std::map<std::string, StringMethod> kMethods{
      {"capitalize", capitalize_text},
      {"center", justify<'^'>},
      {"count", count_method},
      {"endswith", has_affix<true>},
      {"find", find_method<false, false>},
      {"format", format_with_braces},
      {"format_map", [](const std::string& text,
                        const Arguments& given) { return format_with_braces(text, {{}, given.get(0, "").dict()}); }},
      {"index", find_method<false, true>},
      {"join", join_strings},
      {"ljust", justify<'<'>},
      {"lower", all_in_case<LetterCase::lower>},
      {"lstrip", strip_ends<true, false>},
      {"partition", partition_method<false>},
      {"removeprefix", remove_affix<false>},
      {"removesuffix", remove_affix<true>},
      {"replace", replace_text},
      {"rfind", find_method<true, false>},
      {"rindex", find_method<true, true>},
      {"rjust", justify<'>'>},
      {"rpartition", partition_method<true>},
      {"rsplit", split_method<true>},
      {"rstrip", strip_ends<false, true>},
      {"split", split_method<false>},
      {"splitlines", split_lines},
      {"startswith", has_affix<false>},
      {"strip", strip_ends<true, true>},
      {"swapcase", swap_case},
      {"title", title_text},
      {"upper", all_in_case<LetterCase::upper>},
      {"zfill", zero_fill}};
  return kMethods;
}

}  // namespace

bool is_string_method(const std::string& name) {
  return string_methods().contains(name) || (name.starts_with("is") && string_tests().contains(name));
}

TemplateValue call_string_method(const std::string& name, const std::string& text, const Arguments& arguments) {
  if (const auto found = string_methods().find(name); found != string_methods().end())
    return found->second(text, arguments);
  if (!is_string_method(name)) throw UserError("the method '{}' of strings is not supported", name);
  if (text.empty()) return name == "isascii";
  spend(8 + text.size() / 4);
  // A byte that is no character would cut the text in two, so a mark stands in for it.
  std::string whole;
  for (const std::string_view run : valid_runs(text)) whole += character_length(run) > 0 ? run : "?";
  return string_tests().at(name).occurs_in(whole);
}

}  // namespace planish::text::jinja
