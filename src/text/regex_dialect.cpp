#include "text/regex_dialect.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <optional>
#include <utility>

#include "base/error.h"
#include "text/letter_case.h"
#include "text/unicode.h"

namespace planish::text {
namespace {

constexpr std::string_view kWordItems = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
/// Outside a class, Oniguruma's \w and \b also count Latin-1's superscripts and fractions as parts of a word.
constexpr std::string_view kBareWordItems = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\xb2\xb3\xb9\xbc-\xbe)";
constexpr std::string_view kHexItems = "0-9A-Fa-f";

/// A set of characters, as the union of what fits between PCRE2's brackets and of what does not.
struct CharacterSet {
  std::string items = {};
  std::string others = {};  ///< Alternatives that each match one character, each after a "|".

  void add(const CharacterSet& more) {
    items += more.items;
    others += more.others;
  }
  std::string expression() const {
    if (others.empty()) return items.empty() ? "(?!)" : fmt::format("[{}]", items);
    // The group is atomic, or overlapping alternatives would multiply the backtracking.
    return items.empty() ? fmt::format("(?>{})", others.substr(1)) : fmt::format("(?>[{}]{})", items, others);
  }
  CharacterSet complement() const {
    if (others.empty() && !items.empty()) return {.others = fmt::format("|[^{}]", items)};
    return {.others = fmt::format("|(?!{})(?s:.)", expression())};
  }
  CharacterSet intersection(const CharacterSet& other) const {
    return {.others = fmt::format("|(?={}){}", expression(), other.expression())};
  }
  /// As `expression`, without a group around a single negated class, which PCRE2 repeats much faster.
  std::string atom() const {
    const bool is_one_class = items.empty() && others.starts_with("|[") && others.find('|', 1) == std::string::npos;
    return is_one_class ? others.substr(1) : expression();
  }
};

std::string code_item(char32_t code) { return fmt::format("\\x{{{:x}}}", static_cast<std::uint32_t>(code)); }

/// The sets that POSIX's brackets name, and the long names of Unicode's general categories.
std::optional<std::string_view> named_items(const std::string& name) {
  // clang-format off
  static const std::map<std::string, std::string_view> kSets{
      {"alpha", R"(\p{Alphabetic})"}, {"alnum", R"(\p{Alphabetic}\p{Nd})"}, {"digit", R"(\p{Nd})"},
      {"upper", R"(\p{Uppercase})"}, {"lower", R"(\p{Lowercase})"}, {"space", R"(\p{White_Space})"},
      {"blank", R"(\t\p{Zs})"}, {"cntrl", R"(\p{Cc})"}, {"punct", R"(\p{P})"}, {"ascii", R"(\x00-\x7f)"},
      {"xdigit", kHexItems}, {"word", kWordItems},
      {"letter", R"(\p{L})"}, {"uppercaseletter", R"(\p{Lu})"}, {"lowercaseletter", R"(\p{Ll})"},
      {"titlecaseletter", R"(\p{Lt})"}, {"modifierletter", R"(\p{Lm})"}, {"otherletter", R"(\p{Lo})"},
      {"mark", R"(\p{M})"}, {"nonspacingmark", R"(\p{Mn})"}, {"number", R"(\p{N})"}, {"decimalnumber", R"(\p{Nd})"},
      {"punctuation", R"(\p{P})"}, {"symbol", R"(\p{S})"}, {"separator", R"(\p{Z})"}, {"control", R"(\p{Cc})"}};
  // clang-format on
  const auto found = kSets.find(name);
  return found == kSets.end() ? std::nullopt : std::optional(found->second);
}

class RegexTranslator {
 public:
  RegexTranslator(std::string_view expression, const std::function<bool(const std::string&)>& is_valid)
      : whole_(expression), rest_(expression), is_valid_(is_valid) {}

  std::string translate() {
    std::string result = alternatives();
    if (!rest_.empty()) refuse("a ')' that closes nothing");
    return result;
  }

 private:
  static constexpr int kDeepestGroups = 40;

  struct Modes {
    bool ignores_case = false;
    bool dot_takes_all = false;
  };

  [[noreturn]] void refuse(std::string_view what) const {
    throw UserError("{}, before byte {}", what, whole_.size() - rest_.size());
  }

  bool accept(std::string_view word) {
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  char32_t take() {
    if (rest_.empty()) refuse("a bracket or an escape that is left open");
    const std::int32_t code = first_code(take_character(rest_));
    if (code < 0) refuse("a byte that is not UTF-8");
    return code;
  }

  std::string_view take_until(std::string_view closer) {
    const std::string_view inside = rest_.substr(0, rest_.find(closer));
    rest_.remove_prefix(inside.size());
    if (!accept(closer)) refuse(fmt::format("no closing '{}'", closer));
    return inside;
  }

  /// Reads up to a ")" or the end, and leaves that.
  std::string alternatives() {
    if (++depth_ > kDeepestGroups) refuse("groups that are nested too deep");
    std::string result;
    while (!rest_.empty() && rest_[0] != ')') {
      if (accept("|")) {
        result += '|';
        last_letter_ = 0;
      } else {
        result += repeated(atom());
      }
    }
    --depth_;
    return result;
  }

  /// Reads "{n}", "{n,}", "{,m}" or "{n,m}". Any other brace is an ordinary character.
  std::optional<std::string> interval() {
    const std::size_t end = rest_.find_first_not_of("0123456789,", 1);
    if (!rest_.starts_with('{') || end == std::string_view::npos || rest_[end] != '}') return std::nullopt;
    const std::string_view inside = rest_.substr(1, end - 1);
    if (inside.empty() || inside == "," || std::ranges::count(inside, ',') > 1) return std::nullopt;
    rest_.remove_prefix(end + 1);
    return fmt::format("{{{}{}}}", inside[0] == ',' ? "0" : "", inside);
  }

  /// After an interval, "+" repeats again and is not possessive, and after "{n}", "?" makes the whole optional.
  std::string repeated(std::string part) {
    for (int count = 0;; ++count) {
      std::string quantifier;
      if (const std::optional<std::string> counts = interval()) {
        quantifier = *counts;
        if (quantifier.find(',') != std::string::npos && accept("?")) quantifier += '?';
      } else if (rest_.find_first_of("?*+") == 0) {
        quantifier = static_cast<char>(take());
        if (rest_.find_first_of("?+") == 0) quantifier += static_cast<char>(take());
      } else {
        return part;
      }
      if (count == kDeepestGroups) refuse("too many quantifiers");
      part = count == 0 ? fmt::format("{}{}", part, quantifier) : fmt::format("(?:{}){}", part, quantifier);
    }
  }

  std::string atom() {
    if (rest_.find_first_of("?*+") == 0 || interval()) refuse("a quantifier with nothing to repeat");
    if (accept("(")) return group();
    const char32_t previous = std::exchange(last_letter_, 0);
    if (accept("[")) return bracket().atom();
    if (accept(".")) return modes_.dot_takes_all ? "(?s:.)" : R"([^\n])";
    if (accept("^")) return R"((?:\A|(?<=\n)(?!\z)))";
    if (accept("$")) return R"((?=\n|\z))";
    if (accept(R"(\A)")) return R"(\A)";
    if (accept(R"(\z)")) return R"(\z)";
    if (accept(R"(\Z)")) return R"((?=\n?\z))";
    if (accept(R"(\R)")) return R"((?>\r\n|[\n-\r\x85\x{2028}\x{2029}]))";
    if (accept(R"(\b)")) return fmt::format("(?(?<=[{0}])(?![{0}])|(?=[{0}]))", kBareWordItems);
    if (accept(R"(\B)")) return fmt::format("(?(?<=[{0}])(?=[{0}])|(?![{0}]))", kBareWordItems);
    if (const std::optional<CharacterSet> set = escaped_set(false)) return set->atom();
    const char32_t code = character();
    if (!modes_.ignores_case) return code_item(code);
    // Oniguruma lets such a pair match one character too, as "ss" does "ß".
    last_letter_ = code | ' ';
    for (const std::u32string_view pair : {U"ss", U"st", U"ff", U"fi", U"fl"}) {
      if (pair[0] == previous && pair[1] == last_letter_) refuse("letters that fold into a ligature under (?i)");
    }
    return range(code, code).atom();
  }

  std::string group() {
    const Modes outer = modes_;
    std::string opener = "(?:";
    bool is_open_ended = false;
    if (accept("?#")) {
      take_until(")");
      return "(?:)";
    }
    if (accept("?")) {
      const std::string_view start = rest_;
      if (accept("=") || accept("!") || accept("<=") || accept("<!") || accept(">")) {
        opener = fmt::format("(?{}", start.substr(0, start.size() - rest_.size()));
      } else if (accept("<")) {
        take_until(">");
      } else {
        read_modes();
        is_open_ended = take() == ')';
      }
    }
    // A switch such as "(?i)" is a group that takes in all that follows, later alternatives too.
    const std::string inner = alternatives();
    if (!is_open_ended && !accept(")")) refuse("a '(' that is never closed");
    modes_ = outer;
    return opener + inner + ")";
  }

  void read_modes() {
    for (bool is_on = true; rest_.find_first_of(":)") != 0;) {
      const char32_t letter = take();
      if (letter != 'i' && letter != 'm' && letter != '-')
        refuse(fmt::format("the kind of group or the option '{}'", encode_character(letter)));
      if (letter == '-') is_on = false;
      if (letter == 'i') modes_.ignores_case = is_on;
      if (letter == 'm') modes_.dot_takes_all = is_on;
    }
  }

  /// Reads a class, after its "[".
  CharacterSet bracket() {
    if (++depth_ > kDeepestGroups) refuse("classes that are nested too deep");
    const bool is_negated = accept("^");
    std::optional<CharacterSet> earlier;
    CharacterSet set;
    for (bool is_first = true; is_first || !accept("]"); is_first = false) {
      if (accept("&&")) {
        earlier = earlier ? earlier->intersection(set) : set;
        set = {};
      } else {
        set.add(bracket_item());
      }
    }
    --depth_;
    if (earlier) set = earlier->intersection(set);
    return is_negated ? set.complement() : set;
  }

  CharacterSet bracket_item() {
    if (accept("[:")) {
      const bool is_negated = accept("^");
      const std::string name(take_until(":]"));
      const std::optional<std::string_view> items = named_items(name);
      if (!items || modes_.ignores_case) refuse(fmt::format("the class [:{}:] here", name.substr(0, 40)));
      const CharacterSet set{std::string(*items) + (name == "punct" ? R"(\p{S})" : "")};
      return is_negated ? set.complement() : set;
    }
    if (accept("[")) {
      if (modes_.ignores_case) refuse("a class inside a class under (?i)");
      return bracket();
    }
    const auto starts_range = [&] { return rest_.starts_with('-') && !rest_.starts_with("-]"); };
    if (const std::optional<CharacterSet> set = escaped_set(true)) {
      if (starts_range()) refuse("a range that starts at a class");
      return *set;
    }
    const char32_t low = character();
    if (!starts_range()) return range(low, low);
    take();
    if (rest_.starts_with('[') || rest_.starts_with("&&")) refuse("a range that ends at a class");
    return range(low, character());
  }

  CharacterSet range(char32_t low, char32_t high) const {
    if (high < low) refuse("a range that runs backwards");
    CharacterSet set{low == high ? code_item(low) : code_item(low) + "-" + code_item(high)};
    if (!modes_.ignores_case) return set;
    if (high > 0x7f && (low < high || is_cased(encode_character(low)))) refuse("letters beyond ASCII under (?i)");
    for (char32_t code = low; code <= high; ++code) {
      const char32_t small = code | ' ';
      if (small < 'a' || small > 'z') continue;
      // The long s and the Kelvin sign fold to ASCII letters.
      set.items += code_item(code ^ ' ') + (small == 's' ? R"(\x{17f})" : small == 'k' ? R"(\x{212a})" : "");
    }
    return set;
  }

  /// Reads an escape such as \s or \p{L}, if one comes next.
  std::optional<CharacterSet> escaped_set(bool is_in_class) {
    if (!rest_.starts_with('\\') || rest_.substr(1).find_first_of("sSdDhHwWpP") != 0) return std::nullopt;
    take();
    const char32_t letter = take();
    const char32_t kind = letter | ' ';
    bool is_negated = letter != kind;
    if (is_in_class && modes_.ignores_case && (is_negated || kind == 'w' || kind == 'p'))
      refuse("a property in a class under (?i)");
    std::string items;
    // PCRE2's own \s also takes U+180E, which is no white space to Unicode.
    if (kind == 's') items = R"(\p{White_Space})";
    if (kind == 'd') items = R"(\p{Nd})";
    if (kind == 'h') items = kHexItems;
    if (kind == 'w') items = is_in_class ? kWordItems : kBareWordItems;
    if (kind == 'p') {
      if (!accept("{")) refuse(R"(a \p without braces)");
      is_negated ^= accept("^");
      items = property(take_until("}"), is_in_class);
    }
    const CharacterSet set{items};
    return is_negated ? set.complement() : set;
  }

  std::string property(std::string_view given, bool is_in_class) const {
    std::string name = in_case(LetterCase::lower, given);
    std::erase_if(name, [](char c) { return c == ' ' || c == '_' || c == '-'; });
    if (name == "word" && !is_in_class) return std::string(kBareWordItems);
    if (const std::optional<std::string_view> items = named_items(name)) return std::string(*items);
    // To PCRE2 a script's bare name also means the characters that it shares with other scripts.
    for (const char* kind : {"sc=", ""}) {
      std::string item = fmt::format("\\p{{{}{}}}", kind, name);
      if (is_valid_(item)) return item;
    }
    refuse(fmt::format("the property '{}'", given.substr(0, 40)));
  }

  /// Reads one character, which may be escaped.
  char32_t character() {
    if (!accept("\\")) return take();
    const char32_t letter = take();
    if (const std::size_t at = std::u32string_view(U"abefnrtv").find(letter); at != std::u32string_view::npos)
      return U"\a\b\x1b\f\n\r\t\v"[at];
    if (letter == 'u') return hexadecimal(4, 0xffff);
    // Without braces, Oniguruma reads \x as one byte of UTF-8.
    if (letter == 'x' && !accept("{")) return hexadecimal(2, 0x7f);
    if (letter == 'x') {
      const char32_t code = hexadecimal(rest_.find('}'), 0x10ffff);
      take();
      return code;
    }
    if ((letter >= '0' && letter <= '9') || ((letter | ' ') >= 'a' && (letter | ' ') <= 'z'))
      refuse(fmt::format("the escape \\{}", encode_character(letter)));
    return letter;
  }

  char32_t hexadecimal(std::size_t length, std::uint32_t most) {
    const std::string_view digits = rest_.substr(0, length);
    rest_.remove_prefix(digits.size());
    std::uint32_t code = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), code, 16);
    if (error != std::errc() || end != digits.end() || digits.size() != length || code > most)
      refuse("an escape that is no whole character");
    return code;
  }

  std::string_view whole_;
  std::string_view rest_;
  const std::function<bool(const std::string&)>& is_valid_;
  Modes modes_;
  char32_t last_letter_ = 0;  ///< Under (?i), the character before this one, in lower case.
  int depth_ = 0;
};

}  // namespace

std::string to_pcre2(std::string_view expression, const std::function<bool(const std::string&)>& is_valid) {
  return RegexTranslator(expression, is_valid).translate();
}

}  // namespace planish::text
