#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace planish::text::jinja {

struct Lexeme {
  /// A symbol is an operator, a bracket, or one of "{{", "}}", "{%" and "%}".
  enum class Kind : std::uint8_t { text, symbol, name, string, number, end };
  Kind kind;
  std::string text;
  int line;
};

/// A template's lexemes, read from the front. White space is treated as under trim_blocks and lstrip_blocks.
class Lexer {
 public:
  explicit Lexer(std::string_view source);

  const Lexeme& peek(std::size_t ahead = 0) const { return lexemes_[std::min(next_ + ahead, lexemes_.size() - 1)]; }
  /// True if the lexeme `ahead` places from here is this symbol or name.
  bool sees(std::string_view word, std::size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  std::string expect_name();
  Lexeme take();
  std::size_t position() const { return next_; }
  /// True if `name` is among the lexemes that were read from `start` on.
  bool has_read(std::string_view name, std::size_t start) const;
  [[noreturn]] void refuse(std::string_view expected) const;

  /// Counts one level of nesting against the limit, since evaluation will recurse as deep. Returns the depth before.
  int descend();
  void ascend_to(int depth) { depth_ = depth; }

 private:
  void add(Lexeme::Kind kind, std::string text) { lexemes_.push_back({kind, std::move(text), line_}); }
  std::string_view consume(std::size_t count);
  /// True if the last tag was {% raw %}.
  bool has_opened_raw() const;
  void scan_text();
  void scan_tag();
  void scan_word();
  std::string scan_string();

  std::string_view rest_;
  int line_ = 1;
  bool starts_line_ = true;
  std::vector<Lexeme> lexemes_;
  std::size_t next_ = 0;
  int depth_ = 0;
};

}  // namespace planish::text::jinja
