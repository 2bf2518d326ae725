#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <compare>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace planish {

/// Inclusive bounds. The extremes of int64 stand for "unbounded".
struct Interval {
  static constexpr std::int64_t kLowest = std::numeric_limits<std::int64_t>::min();
  static constexpr std::int64_t kHighest = std::numeric_limits<std::int64_t>::max();
  std::int64_t low = 0;
  std::int64_t high = kHighest;
};

using SizeValues = std::map<std::string, std::int64_t>;

/// A symbolic integer: a size in the graph, or an index in a loop.
///
/// A Dim is always a polynomial in canonical form, over named symbols and over the quotients, minima, maxima and
/// selects that do not simplify. So `==` proves equality, and `a / b * b + a % b` is `a` again. Division rounds down,
/// and a divisor must be positive wherever the result is used.
class Dim {
 public:
  struct Atom;
  using Factor = std::shared_ptr<const Atom>;
  struct Term {
    std::vector<Factor> factors;  ///< Sorted, and never empty.
    std::int64_t coefficient;
  };

  Dim(std::int64_t value = 0) : constant_(value) {}
  /// Symbols of one name are the same symbol.
  static Dim symbol(std::string name, Interval range = {});

  static Dim from_atom(Atom atom);

  bool is_constant() const { return terms_.empty(); }
  std::int64_t constant() const;
  /// The atom that this size consists of, or null if there is more to it.
  const Atom* sole_atom() const;
  /// The symbol's name, if this is nothing but a symbol.
  const std::string* symbol_name() const;
  const std::vector<Term>& terms() const { return terms_; }
  std::int64_t constant_term() const { return constant_; }

  Interval bounds() const;
  bool depends_on(const std::string& symbol) const;
  void collect_symbols(std::set<std::string>& names) const;
  /// Replaces each symbol for which `replacement` has a value.
  Dim substitute(const std::function<std::optional<Dim>(const std::string&)>& replacement) const;
  Dim substitute(const std::string& symbol, const Dim& value) const;
  std::int64_t evaluate(const SizeValues& values) const;
  /// How much this grows when `symbol` grows by one, if that does not depend on `symbol`.
  std::optional<Dim> stride_along(const std::string& symbol) const;
  std::string str() const;

  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend Dim operator/(const Dim& a, const Dim& b);
  friend Dim min(const Dim& a, const Dim& b);
  friend Dim max(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }
  friend Dim operator%(const Dim& a, const Dim& b) { return a - a / b * b; }
  friend bool operator==(const Dim& a, const Dim& b) { return structural_order(a, b) == 0; }
  Dim& operator+=(const Dim& other) { return *this = *this + other; }
  Dim& operator*=(const Dim& other) { return *this = *this * other; }

  /// An arbitrary total order, unrelated to value.
  friend std::strong_ordering structural_order(const Dim& a, const Dim& b);

 private:
  static Dim from_terms(std::vector<Term> terms, std::int64_t constant);
  static Dim divide_by_constant(const Dim& dividend, std::int64_t divisor);
  static Dim divide_by_symbolic(const Dim& dividend, const Dim& divisor);
  static Dim quotient_atom(const Dim& dividend, const Dim& divisor);

  std::vector<Term> terms_;  ///< Sorted by their factors, with no zero coefficient.
  std::int64_t constant_;
};

/// A statement about sizes, which may be decided only at run time.
///
///   const Condition is_last = Condition::equal(panel + 1, panels);
///   const Dim next = select(is_last, 0, panel + 1);
class Condition {
 public:
  explicit Condition(bool holds = true) : slack_(holds ? 0 : -1) {}
  static Condition at_most(const Dim& a, const Dim& b);
  static Condition less(const Dim& a, const Dim& b) { return at_most(a + 1, b); }
  static Condition equal(const Dim& a, const Dim& b) { return at_most(a, b) && at_most(b, a); }

  /// The condition holds exactly where this is not negative.
  const Dim& slack() const { return slack_; }
  /// The answer, if the bounds of the symbols decide it.
  std::optional<bool> known() const;
  /// 1 where the condition holds and 0 elsewhere, as a bool is in a tensor.
  Dim as_number() const;
  std::string str() const;

  friend Condition operator!(const Condition& a);
  friend Condition operator&&(const Condition& a, const Condition& b);
  friend Condition operator||(const Condition& a, const Condition& b);
  friend Dim select(const Condition& condition, const Dim& then, const Dim& otherwise);

 private:
  Dim slack_;
};

/// A factor of a polynomial. A select is `left` where `condition` holds, and otherwise `right`.
struct Dim::Atom {
  enum class Kind : std::uint8_t { symbol, quotient, minimum, maximum, select };
  Kind kind;
  std::string name;
  Dim left;
  Dim right;
  Interval range;
  Condition condition = Condition();
};

inline Dim ceil_div(const Dim& a, const Dim& b) { return (a + b - 1) / b; }
inline Dim round_up(const Dim& a, const Dim& b) { return ceil_div(a, b) * b; }
inline std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
inline std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceil_div(a, b) * b; }

/// True only if `a <= b` for every value of the symbols.
inline bool provably_at_most(const Dim& a, const Dim& b) { return (b - a).bounds().low >= 0; }

using Shape = std::vector<Dim>;

Dim product(const Shape& shape, std::size_t begin = 0, std::size_t end = SIZE_MAX);
/// The strides of a row-major array.
Shape dense_strides(const Shape& shape);
Dim dot(const Shape& index, const Shape& strides);
/// The index of element number `position` of a row-major array.
Shape unflatten(const Dim& position, const Shape& shape);
std::vector<std::int64_t> evaluate(const Shape& shape, const SizeValues& values);

}  // namespace planish

template <>
struct fmt::formatter<planish::Dim> : fmt::formatter<fmt::string_view> {
  static auto format(const planish::Dim& dim, fmt::format_context& context) {
    const std::string text = dim.str();
    return std::copy(text.begin(), text.end(), context.out());  // NOLINT(modernize-use-ranges)
  }
};
