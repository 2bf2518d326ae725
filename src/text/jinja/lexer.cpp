#include "text/jinja/lexer.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/error.h"
#include "text/jinja/budget.h"
#include "text/unicode.h"

namespace planish::text::jinja {
namespace {

constexpr std::size_t kAbsent = std::string_view::npos;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_in_name(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

}  // namespace

Lexer::Lexer(std::string_view source) {
  if (source.size() > kLongestSource) throw UserError("the template is longer than {} bytes", kLongestSource);
  const std::string uniform = replace_all(replace_all(source, "\r\n", "\n"), "\r", "\n");
  rest_ = uniform;
  if (rest_.ends_with('\n')) rest_.remove_suffix(1);
  while (!rest_.empty()) {
    scan_text();
    if (!rest_.empty()) scan_tag();
  }
  rest_ = {};
  add(Lexeme::Kind::end, "the end");
}

std::string_view Lexer::consume(std::size_t count) {
  const std::string_view taken = rest_.substr(0, count);
  rest_.remove_prefix(taken.size());
  line_ += static_cast<int>(std::ranges::count(taken, '\n'));
  return taken;
}

bool Lexer::has_opened_raw() const {
  const std::size_t count = lexemes_.size();
  return count >= 3 && lexemes_[count - 3].kind == Lexeme::Kind::symbol && lexemes_[count - 3].text == "{%" &&
         lexemes_[count - 2].text == "raw";
}

void Lexer::scan_text() {
  const bool is_raw = has_opened_raw();
  const auto starts_tag = [&](std::string_view after) {
    if (!is_raw) return after.substr(0, 1).find_first_of("{%#") == 0;
    if (!after.starts_with('%')) return false;
    return strip_left(after.substr(after.starts_with("%-") || after.starts_with("%+") ? 2 : 1)).starts_with("endraw");
  };
  std::size_t at = rest_.find('{');
  while (at != kAbsent && !starts_tag(rest_.substr(at + 1))) at = rest_.find('{', at + 1);
  std::string_view plain = consume(at);
  const std::string_view sign = rest_.substr(std::min<std::size_t>(rest_.size(), 2), 1);
  if (sign == "-") {
    plain = strip_right(plain);
  } else if (!rest_.empty() && rest_[1] != '{' && sign != "+") {
    const std::size_t line = plain.rfind('\n') + 1;
    if ((line > 0 || starts_line_) && strip_left(plain.substr(line)).empty()) plain = plain.substr(0, line);
  }
  if (!plain.empty()) add(Lexeme::Kind::text, std::string(plain));
}

void Lexer::scan_tag() {
  const int opened = line_;
  const char kind = consume(2)[1];
  const std::string closer{kind == '{' ? '}' : kind, '}'};
  if (rest_.starts_with('-') || rest_.starts_with('+')) consume(1);
  if (kind != '#') add(Lexeme::Kind::symbol, {'{', kind});
  for (int brackets = 0;;) {
    consume(rest_.size() - strip_left(rest_).size());
    if (rest_.empty()) throw UserError("line {}: this tag is never closed with {}", opened, closer);
    const bool has_sign = rest_[0] == '-' || rest_[0] == '+';
    if (brackets <= 0 && rest_.substr(has_sign ? 1 : 0).starts_with(closer)) break;
    if (kind == '#') {
      consume(1);
      continue;
    }
    if (rest_[0] == '{' || rest_[0] == '}') brackets += rest_[0] == '{' ? 1 : -1;
    scan_word();
  }
  if (kind != '#') add(Lexeme::Kind::symbol, closer);
  const char sign = rest_[0];
  consume(sign == closer[0] ? 2 : 3);
  if (sign == '-') consume(rest_.size() - strip_left(rest_).size());
  starts_line_ = sign == closer[0] && kind != '{' && !has_opened_raw() && rest_.starts_with('\n');
  if (starts_line_) consume(1);
}

void Lexer::scan_word() {
  const auto run_from = [&](std::size_t start, bool (*belongs)(char)) -> std::size_t {
    return std::ranges::find_if_not(rest_.substr(start), belongs) - rest_.begin();
  };
  if (rest_[0] == '"' || rest_[0] == '\'') {
    add(Lexeme::Kind::string, scan_string());
  } else if (is_digit(rest_[0])) {
    const auto has_digit_after = [&](std::size_t at, std::string_view marks) {
      return at + 1 < rest_.size() && marks.find(rest_[at]) != kAbsent && is_digit(rest_[at + 1]);
    };
    std::size_t length = run_from(0, is_digit);
    while (has_digit_after(length, "_")) length = run_from(length + 1, is_digit);
    const bool is_position = lexemes_.back().kind == Lexeme::Kind::symbol && lexemes_.back().text == ".";
    if (!is_position && has_digit_after(length, ".")) length = run_from(length + 1, is_digit);
    if (rest_.substr(length).find_first_of("eE") == 0) {
      const std::size_t mark = has_digit_after(length + 1, "+-") ? length + 1 : length;
      if (has_digit_after(mark, "eE+-")) length = run_from(mark + 1, is_digit);
    }
    add(Lexeme::Kind::number, replace_all(consume(length), "_", ""));
  } else if (is_in_name(rest_[0])) {
    add(Lexeme::Kind::name, std::string(consume(run_from(0, is_in_name))));
  } else {
    const auto starts = [&](const char* pair) { return rest_.starts_with(pair); };
    const bool is_pair =
        std::ranges::any_of(std::initializer_list<const char*>{"==", "!=", "<=", ">=", "//", "**"}, starts);
    add(Lexeme::Kind::symbol, std::string(consume(is_pair ? 2 : 1)));
  }
}

std::string Lexer::scan_string() {
  const int opened = line_;
  const std::string_view quote = consume(1);
  std::string value;
  for (std::string_view next; (next = consume(1)) != quote;) {
    if (rest_.empty()) throw UserError("line {}: this string is never closed", opened);
    if (next != "\\") {
      value += next;
      continue;
    }
    const char letter = consume(1)[0];
    if (const std::size_t simple = std::string_view("abfnrtv\\'\"").find(letter); simple != kAbsent) {
      value += "\a\b\f\n\r\t\v\\'\""[simple];
    } else if (const std::size_t width = std::string_view("xuU").find(letter); width != kAbsent) {
      const std::string_view digits = consume(std::size_t{2} << width);
      std::uint32_t code = 0;
      if (std::from_chars(digits.begin(), digits.end(), code, 16).ptr != digits.end())
        throw UserError("line {}: '\\{}{}' is no character", line_, letter, digits);
      value += encode_character(code);
    } else if (letter != '\n') {
      value += {'\\', letter};
    }
  }
  return value;
}

bool Lexer::sees(std::string_view word, std::size_t ahead) const {
  return (peek(ahead).kind == Lexeme::Kind::symbol || peek(ahead).kind == Lexeme::Kind::name) &&
         peek(ahead).text == word;
}

bool Lexer::accept(std::string_view word) {
  const bool is_there = sees(word);
  if (is_there) ++next_;
  return is_there;
}

void Lexer::expect(std::string_view word) {
  if (!accept(word)) refuse(fmt::format("'{}'", word));
}

std::string Lexer::expect_name() {
  if (peek().kind != Lexeme::Kind::name) refuse("a name");
  return take().text;
}

Lexeme Lexer::take() { return lexemes_[std::min(next_++, lexemes_.size() - 1)]; }

bool Lexer::has_read(std::string_view name, std::size_t start) const {
  return std::any_of(&lexemes_[start], &peek(),
                     [&](const Lexeme& lexeme) { return lexeme.kind == Lexeme::Kind::name && lexeme.text == name; });
}

void Lexer::refuse(std::string_view expected) const {
  throw UserError("line {}: expected {}, not '{}'", peek().line, expected, peek().text.substr(0, 40));
}

int Lexer::descend() {
  if (depth_ == kDeepest) throw UserError("line {}: this is nested more than {} deep", peek().line, kDeepest);
  return depth_++;
}

}  // namespace planish::text::jinja
