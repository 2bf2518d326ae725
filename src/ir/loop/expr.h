#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/dim.h"
#include "base/dtype.h"

namespace planish::loop {

/// A scalar, a vector of `lanes` elements, or the address of an element.
struct Type {
  DType element = DType::i64;
  int lanes = 1;
  bool is_pointer = false;

  static Type pointer_to(DType element) { return {element, 1, true}; }
  Type with_lanes(int count) const { return {element, count}; }
  bool operator==(const Type&) const = default;
  std::string str() const;
};

// clang-format off
enum class Op : std::uint8_t {
  index, literal, variable, data,
  ramp, splat,
  add, sub, mul, div, floor_div, min, max, multiply_add, neg, abs, sqrt, floor, round,
  shift_left, shift_right, bit_and, bit_or, bit_xor,
  less, equal, logical_not, select,
  cast, bit_cast,
  horizontal_add, horizontal_max,
  shuffle, intrinsic, narrow_to_bf16, add_pairs, look_up, widen_half, pinned, times_power_of_two,
  load, address,
  math, call,
};
// clang-format on

/// An immutable, typed expression. It is evaluated at each use: bind a shared one with Builder::let.
class Expr {
 public:
  struct Node {
    Op op;
    Type type;
    std::vector<Expr> operands;
    Dim integer;             ///< Of an index or a literal integer; a ramp's stride.
    double real = 0;         ///< Of a literal float.
    std::string name;        ///< Of a variable, data, a function or an intrinsic.
    std::vector<int> order;  ///< Of a shuffle.
  };

  Expr() = default;
  explicit Expr(Node node) : node_(std::make_shared<const Node>(std::move(node))) {}
  /// An i64. The symbols in `index` name i64 variables.
  Expr(const Dim& index) : Expr(Node{.op = Op::index, .integer = index}) {}

  explicit operator bool() const { return node_ != nullptr; }
  const Node* operator->() const { return node_.get(); }
  Type type() const { return node_->type; }
  int lanes() const { return node_->type.lanes; }
  /// The value of a condition that is already decided.
  std::optional<bool> known_truth() const;
  std::string str() const;

 private:
  std::shared_ptr<const Node> node_;
};

Expr literal(Type type, double value);
inline Expr real(double value) { return literal({DType::f32}, value); }
Expr integer_literal(Type type, std::int64_t value);
Expr boolean(bool value);
Expr variable(std::string name, Type type);
/// The address of a table of the module.
Expr data_address(std::string name);
/// base, base + stride, base + 2*stride, ...
Expr ramp(const Expr& base, std::int64_t stride, int lanes);
Expr splat(const Expr& scalar, int lanes);

// Where one operand is a vector, scalar operands are splatted. Integers wrap, and dividing them by zero gives zero.
Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
Expr operator/(const Expr& a, const Expr& b);
Expr operator-(const Expr& a);
/// Both return NaN if either operand is NaN.
Expr minimum(const Expr& a, const Expr& b);
Expr maximum(const Expr& a, const Expr& b);
/// a*b + c, rounded once where the target can.
Expr multiply_add(const Expr& a, const Expr& b, const Expr& c);
/// Applies a machine instruction, by the name of its LLVM intrinsic. The table of multiply instructions has the names.
Expr intrinsic(std::string name, Type result, std::vector<Expr> arguments);
/// A vector of `lanes` lanes. `source_of` gives the position of each in `sources`, which have one type and are counted
/// end to end.
Expr shuffle(std::vector<Expr> sources, int lanes, const std::function<int(int lane)>& source_of);
/// A whole vector of f32 to bf16, on a target that has an instruction for it. Subnormal numbers become zero.
Expr narrow_to_bf16(const Expr& a);
/// From a whole vector of i16, half as many i32: the sums of neighbouring lanes.
Expr add_pairs(const Expr& a);
/// Each lane changes places with its neighbour.
Expr swap_pairs(const Expr& a);
/// Both are whole vectors of u8. `table` repeats every 16 lanes, and each position is below 16.
Expr look_up(const Expr& table, const Expr& positions);
/// f16 to f32, on a target that has an instruction for it.
Expr widen_half(const Expr& a);
/// Forces `a`, a whole vector, into a register. LLVM cannot regroup additions across it, which would take more
/// registers.
Expr pinned(const Expr& a);
/// Both are whole vectors of f32, on a target that has an instruction for it.
Expr times_power_of_two(const Expr& a, const Expr& exponent);
Expr abs(const Expr& a);
Expr sqrt(const Expr& a);
Expr floor(const Expr& a);
/// Ties go to the even number.
Expr round(const Expr& a);

/// `bits` must be less than the type's width. Shifting a signed integer right keeps its sign.
Expr shift_left(const Expr& a, const Expr& bits);
Expr shift_right(const Expr& a, const Expr& bits);
// On integers or booleans.
Expr operator&(const Expr& a, const Expr& b);
Expr operator|(const Expr& a, const Expr& b);
Expr operator^(const Expr& a, const Expr& b);

Expr less(const Expr& a, const Expr& b);
Expr equal(const Expr& a, const Expr& b);
Expr both(const Expr& a, const Expr& b);
Expr logical_not(const Expr& a);
Expr select(const Expr& condition, const Expr& then, const Expr& otherwise);
/// A condition on indices, as a bool.
Expr holds(const Condition& condition);
/// 0 <= index < extent, leaving out what the symbols' ranges already prove.
Expr in_range(const Dim& index, const Dim& extent);

/// Not for f16 and bf16, which can only be moved: see `convert`. Floats become integers by truncating and saturating,
/// and NaN becomes 0.
Expr cast(const Expr& a, DType to);
Expr bit_cast(const Expr& a, Type to);
Expr horizontal_add(const Expr& vector);
Expr horizontal_max(const Expr& vector);

/// `index` counts elements. A ramp of stride 1 is contiguous; any other vector gathers. Lanes that `mask` turns off
/// touch no memory and read as zero.
Expr load(const Expr& pointer, const Expr& index, const Expr& mask = {});
Expr address(const Expr& pointer, const Expr& index);

/// A function of the C math library, by its name for doubles, applied to each lane.
Expr math(std::string name, std::vector<Expr> arguments);
/// Calls a function of the module or the runtime. The result is an i64.
Expr call(std::string name, std::vector<Expr> arguments);

/// Calls the C function at an address. Its result is taken to be an i64.
Expr call_through(const Expr& function, std::vector<Expr> arguments);

/// `index` in plain arithmetic, with each symbol replaced by `value_of` it, which may be a vector.
Expr expand(const Dim& index, const std::function<Expr(const std::string&)>& value_of);

}  // namespace planish::loop
