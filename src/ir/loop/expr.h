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
  ElementType element = ElementType::i64;
  int lanes = 1;
  bool is_pointer = false;

  static Type pointer_to(ElementType element) { return {element, 1, true}; }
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
class PrimExpr {
 public:
  struct Node {
    Op op;
    Type type;
    std::vector<PrimExpr> operands;
    Dim integer;             ///< Of an index or a literal integer; a ramp's stride.
    double real = 0;         ///< Of a literal float.
    std::string name;        ///< Of a variable, data, a function or an intrinsic.
    std::vector<int> order;  ///< Of a shuffle.
  };

  PrimExpr() = default;
  explicit PrimExpr(Node node) : node_(std::make_shared<const Node>(std::move(node))) {}
  /// An i64. The symbols in `index` name i64 variables.
  PrimExpr(const Dim& index) : PrimExpr(Node{.op = Op::index, .integer = index}) {}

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

PrimExpr literal(Type type, double value);
inline PrimExpr real(double value) { return literal({ElementType::f32}, value); }
PrimExpr integer_literal(Type type, std::int64_t value);
PrimExpr boolean(bool value);
PrimExpr variable(std::string name, Type type);
/// The address of a table of the module.
PrimExpr data_address(std::string name);
/// base, base + stride, base + 2*stride, ...
PrimExpr ramp(const PrimExpr& base, std::int64_t stride, int lanes);
PrimExpr splat(const PrimExpr& scalar, int lanes);

// Where one operand is a vector, scalar operands are splatted. Integers wrap, and dividing them by zero gives zero.
PrimExpr operator+(const PrimExpr& a, const PrimExpr& b);
PrimExpr operator-(const PrimExpr& a, const PrimExpr& b);
PrimExpr operator*(const PrimExpr& a, const PrimExpr& b);
PrimExpr operator/(const PrimExpr& a, const PrimExpr& b);
PrimExpr operator-(const PrimExpr& a);
/// Both return NaN if either operand is NaN.
PrimExpr minimum(const PrimExpr& a, const PrimExpr& b);
PrimExpr maximum(const PrimExpr& a, const PrimExpr& b);
/// a*b + c, rounded once where the target can.
PrimExpr multiply_add(const PrimExpr& a, const PrimExpr& b, const PrimExpr& c);
/// Applies a machine instruction, by the name of its LLVM intrinsic. The table of multiply instructions has the names.
/// In a launch, the name is that of a function of the GPU's language without effects, applied to each lane.
PrimExpr intrinsic(std::string name, Type result, std::vector<PrimExpr> arguments);
/// A vector of `lanes` lanes. `source_of` gives the position of each in `sources`, which have one type and are counted
/// end to end. Only in a launch may the sources or the result be scalars.
PrimExpr shuffle(std::vector<PrimExpr> sources, int lanes, const std::function<int(int lane)>& source_of);
/// A whole vector of f32 to bf16, on a target that has an instruction for it. Subnormal numbers become zero.
PrimExpr narrow_to_bf16(const PrimExpr& a);
/// From a whole vector of i16, half as many i32: the sums of neighbouring lanes.
PrimExpr add_pairs(const PrimExpr& a);
/// Each lane changes places with its neighbour.
PrimExpr swap_pairs(const PrimExpr& a);
/// Both are whole vectors of u8. `table` repeats every 16 lanes, and each position is below 16.
PrimExpr look_up(const PrimExpr& table, const PrimExpr& positions);
/// f16 to f32, on a target that has an instruction for it.
PrimExpr widen_half(const PrimExpr& a);
/// Forces `a`, a whole vector, into a register. LLVM cannot regroup additions across it, which would take more
/// registers.
PrimExpr pinned(const PrimExpr& a);
/// Both are whole vectors of f32, on a target that has an instruction for it.
PrimExpr times_power_of_two(const PrimExpr& a, const PrimExpr& exponent);
PrimExpr abs(const PrimExpr& a);
PrimExpr sqrt(const PrimExpr& a);
PrimExpr floor(const PrimExpr& a);
/// Ties go to the even number.
PrimExpr round(const PrimExpr& a);

/// `bits` must be less than the type's width. Shifting a signed integer right keeps its sign.
PrimExpr shift_left(const PrimExpr& a, const PrimExpr& bits);
PrimExpr shift_right(const PrimExpr& a, const PrimExpr& bits);
// On integers or booleans.
PrimExpr operator&(const PrimExpr& a, const PrimExpr& b);
PrimExpr operator|(const PrimExpr& a, const PrimExpr& b);
PrimExpr operator^(const PrimExpr& a, const PrimExpr& b);

PrimExpr less(const PrimExpr& a, const PrimExpr& b);
PrimExpr equal(const PrimExpr& a, const PrimExpr& b);
PrimExpr both(const PrimExpr& a, const PrimExpr& b);
PrimExpr logical_not(const PrimExpr& a);
PrimExpr select(const PrimExpr& condition, const PrimExpr& then, const PrimExpr& otherwise);
/// A condition on indices, as a bool.
PrimExpr holds(const Condition& condition);
/// 0 <= index < extent, leaving out what the symbols' ranges already prove.
PrimExpr in_range(const Dim& index, const Dim& extent);

/// Not for f16 and bf16, which can only be moved: see `convert`. Floats become integers by truncating and saturating,
/// and NaN becomes 0.
PrimExpr cast(const PrimExpr& a, ElementType to);
PrimExpr bit_cast(const PrimExpr& a, Type to);
PrimExpr horizontal_add(const PrimExpr& vector);
PrimExpr horizontal_max(const PrimExpr& vector);

/// `index` counts elements. A ramp of stride 1 is contiguous; any other vector gathers. Lanes that `mask` turns off
/// touch no memory and read as zero.
PrimExpr load(const PrimExpr& pointer, const PrimExpr& index, const PrimExpr& mask = {});
PrimExpr address(const PrimExpr& pointer, const PrimExpr& index);

/// A function of the C math library, by its name for doubles, applied to each lane.
PrimExpr math(std::string name, std::vector<PrimExpr> arguments);
/// Calls a function of the module or the runtime. The result is an i64.
PrimExpr call(std::string name, std::vector<PrimExpr> arguments);

/// Calls the C function at an address. Its result is taken to be an i64.
PrimExpr call_through(const PrimExpr& function, std::vector<PrimExpr> arguments);

/// `index` in plain arithmetic, with each symbol replaced by `value_of` it, which may be a vector.
PrimExpr expand(const Dim& index, const std::function<PrimExpr(const std::string&)>& value_of);

}  // namespace planish::loop
