// Python's two ways to format a string: the method `format`, and the operator %.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/letter_case.h"
#include "text/unicode.h"

namespace planish::text::jinja {
namespace {

using enum TemplateValue::Kind;

/// What follows the colon of a field: [[fill]alignment][sign][#][0][width][grouping][.precision][type].
struct FieldFormat {
  std::string fill = " ";
  char alignment = 0;
  char sign = 0;
  bool shows_base = false;
  std::int64_t width = 0;
  char grouping = 0;
  std::optional<std::int64_t> precision;
  char type = 0;
};

/// Removes and returns the first character if it is one of `choices`, and otherwise gives 0.
char take_one_of(std::string_view& text, std::string_view choices) {
  if (text.find_first_of(choices) != 0) return 0;
  return take_character(text)[0];
}

std::optional<std::int64_t> take_count(std::string_view& text) {
  std::uint32_t count = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  if (error == std::errc::invalid_argument) return std::nullopt;
  if (error != std::errc()) throw UserError("a number in a format is too large");
  text = {end, text.end()};
  return count;
}

FieldFormat parse_field_format(std::string_view text) {
  constexpr std::string_view kAlignments = "<>^=";
  const std::string_view whole = text;
  FieldFormat format;
  std::string_view rest = text;
  const std::string_view first = take_character(rest);
  const bool has_fill = rest.find_first_of(kAlignments) == 0;
  if (has_fill) std::tie(format.fill, text) = std::pair(first, rest);
  format.alignment = take_one_of(text, kAlignments);
  format.sign = take_one_of(text, "+- ");
  format.shows_base = take_one_of(text, "#") != 0;
  if (take_one_of(text, "0") != 0 && !has_fill) {
    format.fill = "0";
    if (format.alignment == 0) format.alignment = '0';
  }
  format.width = take_count(text).value_or(0);
  format.grouping = take_one_of(text, ",_");
  if (take_one_of(text, ".") != 0) format.precision = take_count(text);
  format.type = take_one_of(text, "sbdoxXeEfFgG%");
  if (!text.empty()) throw UserError("the format '{}' is not supported", whole.substr(0, 40));
  return format;
}

std::string real_digits(double size, const FieldFormat& format) {
  constexpr std::int64_t kMostDigits = 400;
  const std::int64_t precision = format.precision.value_or(6);
  if (precision > kMostDigits || format.shows_base || (format.type == 0 && format.precision))
    throw UserError("this format of a float is not supported");
  spend(precision);
  switch (format.type) {
    case 0: return TemplateValue(size).str();
    case '%': return fmt::format("{:.{}f}%", 100 * size, precision);
    case 'e':
    case 'E': return fmt::format("{:.{}e}", size, precision);
    case 'f':
    case 'F': return fmt::format("{:.{}f}", size, precision);
    default: return fmt::format("{:.{}g}", size, std::max<std::int64_t>(precision, 1));
  }
}

/// A number's sign with the mark of its base, and its digits.
std::pair<std::string, std::string> number_parts(const TemplateValue& x, const FieldFormat& format) {
  std::string sign = std::signbit(x.real()) ? "-" : format.sign == '+' ? "+" : format.sign == ' ' ? " " : "";
  const std::size_t notation = std::string_view("dboxX").find(format.type == 0 && x.is_whole() ? 'd' : format.type);
  std::string digits;
  if (notation == std::string_view::npos) {
    digits = real_digits(std::abs(x.real()), format);
  } else {
    const auto bits = static_cast<std::uint64_t>(x.integer());
    digits = fmt::format(fmt::runtime(fmt::format("{{:{}}}", "dboxx"[notation])), x.integer() < 0 ? 0 - bits : bits);
    if (format.shows_base && notation > 0) sign += {'0', format.type};
  }
  if (format.type >= 'A' && format.type <= 'Z') digits = in_case(LetterCase::upper, digits);
  if (format.grouping == 0) return {sign, digits};
  if (format.fill == "0" || (notation > 0 && notation != std::string_view::npos))
    throw UserError("digits can be grouped only in a decimal number without leading zeros");
  for (std::size_t end = std::min(digits.find_first_not_of("0123456789"), digits.size()); end > 3;)
    digits.insert(end -= 3, 1, format.grouping);
  return {sign, digits};
}

std::string formatted(const TemplateValue& x, const FieldFormat& format) {
  const bool is_numeric = x.is_number() && format.type != 's';
  if (!is_numeric && format.type != 0 && format.type != 's') x.real();  // This throws.
  auto [sign, body] = is_numeric ? number_parts(x, format) : std::pair(std::string(), x.str());
  if (!is_numeric && format.precision) body.resize(body.size() - skip_characters(body, *format.precision).size());
  if (format.width == 0) return sign + body;
  const std::int64_t missing = std::max<std::int64_t>(format.width - TemplateValue(sign + body).length(), 0);
  const auto padding = [&](std::int64_t count) { return apply_operator("*", format.fill, count).string(); };
  if (is_numeric && (format.alignment == '=' || format.alignment == '0')) return sign + padding(missing) + body;
  const bool goes_right = format.alignment == '>' || (format.alignment == 0 && is_numeric);
  const std::int64_t left = goes_right ? missing : format.alignment == '^' ? missing / 2 : 0;
  return padding(left) + sign + body + padding(missing - left);
}

class BraceFormatter {
 public:
  explicit BraceFormatter(const Arguments& arguments) : arguments_(arguments) {}

  std::string expand(std::string_view text) {
    const Level level;
    BudgetedText result;
    for (std::size_t at = 0; (at = text.find_first_of("{}")) != std::string_view::npos;) {
      result += text.substr(0, at);
      text.remove_prefix(at);
      const bool is_doubled = text.starts_with("{{") || text.starts_with("}}");
      const std::size_t length = is_doubled ? 2 : field_length(text);
      result += is_doubled ? std::string(1, text[0]) : field(text.substr(1, length - 2));
      text.remove_prefix(length);
    }
    return (result += text).str();
  }

 private:
  static std::size_t field_length(std::string_view text) {
    int depth = 0;
    for (std::size_t at = 0; at < text.size() && depth >= 0; ++at) {
      depth += text[at] == '{' ? 1 : text[at] == '}' ? -1 : 0;
      if (depth == 0) return at + 1;
    }
    throw UserError("a brace in a format has no partner");
  }

  std::string field(std::string_view text) {
    spend(8 + text.size() / 4);
    TemplateValue x = argument(text);
    if (take_one_of(text, "!") != 0) {
      const char conversion = take_one_of(text, "sr");
      if (conversion == 0) throw UserError("a format's conversion must be !s or !r");
      x = conversion == 'r' ? x.repr() : x.str();
    }
    if (!text.empty() && take_one_of(text, ":") == 0) throw UserError("a format's field is malformed");
    return text.empty() ? x.str() : formatted(x, parse_field_format(expand(text)));
  }

  /// Reads a field's name, such as "0", "user.name" or "calls[0]".
  TemplateValue argument(std::string_view& text) {
    const auto take_key = [&](std::string_view closers) {
      std::string_view name = text.substr(0, text.find_first_of(closers));
      text.remove_prefix(name.size());
      const TemplateValue spelling = name;
      const std::optional<std::int64_t> position = take_count(name);
      return position && name.empty() ? TemplateValue(*position) : spelling;
    };
    TemplateValue key = take_key(".[!:");
    if (key == "") key = next_++;
    const bool is_given = key.is(string) ? std::ranges::count(arguments_.named, key, &Dict::value_type::first) > 0
                                         : key.integer() < std::ssize(arguments_.positional);
    if (!is_given) throw UserError("a format's argument {} is not given", key.repr().substr(0, 40));
    TemplateValue x = key.is(string) ? arguments_.get(SIZE_MAX, key.string()) : arguments_.positional[key.integer()];
    while (const char opener = take_one_of(text, ".[")) {
      x = x.at(take_key(opener == '.' ? ".[!:" : "]"));
      if (opener == '[') take_one_of(text, "]");
    }
    return x;
  }

  const Arguments& arguments_;
  std::int64_t next_ = 0;
};

/// Reads what follows a % and its key.
FieldFormat take_percent_format(std::string_view& text) {
  FieldFormat format{.alignment = '>'};
  while (const char flag = take_one_of(text, "-+ #0")) {
    if (flag == '-' || (flag == '0' && format.alignment != '<')) format.alignment = flag == '-' ? '<' : '0';
    if (flag == '+' || (flag == ' ' && format.sign == 0)) format.sign = flag;
    format.shows_base |= flag == '#';
  }
  format.width = take_count(text).value_or(0);
  if (take_one_of(text, ".") != 0) format.precision = take_count(text).value_or(0);
  format.type = take_one_of(text, "srdioxXeEfFgG");
  if (format.type == 0 || (format.precision && std::string_view("dioxX").find(format.type) != std::string_view::npos))
    throw UserError("this % format is not supported");
  if (format.alignment == '0' && (format.type == 's' || format.type == 'r')) format.alignment = '>';
  if (format.alignment == '0') format.fill = "0";
  return format;
}

}  // namespace

TemplateValue format_with_braces(const std::string& text, const Arguments& arguments) {
  return BraceFormatter(arguments).expand(text);
}

TemplateValue format_with_percents(std::string_view text, const TemplateValue& values) {
  const List given = values.is_tuple() ? values.items() : List{values};
  std::size_t used = 0;
  BudgetedText result;
  for (std::size_t at = 0; (at = text.find('%')) != std::string_view::npos; spend(8)) {
    result += text.substr(0, at);
    text.remove_prefix(at + 1);
    if (take_one_of(text, "%") != 0) {
      result += "%";
      continue;
    }
    TemplateValue x;
    if (take_one_of(text, "(") != 0) {
      const std::string_view key = text.substr(0, text.find(')'));
      text.remove_prefix(std::min(key.size() + 1, text.size()));
      x = values.at(key);
      if (x.is(undefined)) throw UserError("a format's argument '{}' is not given", key.substr(0, 40));
    } else if (used < given.size()) {
      x = given[used++];
    } else {
      throw UserError("a format has more fields than arguments");
    }
    FieldFormat format = take_percent_format(text);
    if (format.type == 'r') std::tie(x, format.type) = std::pair(x.repr(), 's');
    if (format.type == 'i') format.type = 'd';
    if (format.type == 'd' && x.is(real)) x = apply_filter("int", x, {});
    result += formatted(x, format);
  }
  if (used < given.size() && !values.is(dict)) throw UserError("a format has fewer fields than arguments");
  return (result += text).str();
}

}  // namespace planish::text::jinja
