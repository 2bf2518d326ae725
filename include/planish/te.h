// Custom kernels: tensor expressions say what to compute, and a schedule says in which loops. See docs/kernels.md.
#pragma once

#include <functional>

#include "planish/model.h"

#pragma GCC visibility push(default)
namespace planish::detail {
struct Expression;
struct Loop;
struct Operation;
struct StagePlan;
}  // namespace planish::detail

namespace planish::te {

/// A scalar expression. Numbers, sizes and axes take the type of the other operand, and alone they are int32 or
/// float32.
class Expr {
 public:
  template <class T>
    requires std::is_arithmetic_v<T>
  Expr(T value) : Expr(of(static_cast<std::conditional_t<std::is_integral_v<T>, std::int64_t, double>>(value))) {}
  explicit Expr(std::shared_ptr<const detail::Expression> node) : node_(std::move(node)) {}

  Dtype dtype() const;
  /// The value, if the expression is a constant integer.
  std::optional<std::int64_t> constant() const;
  std::string str() const;
  const detail::Expression& operator*() const { return *node_; }
  const detail::Expression* operator->() const { return node_.get(); }

 private:
  static Expr of(std::int64_t value);
  static Expr of(double value);

  std::shared_ptr<const detail::Expression> node_;
};

/// A size that each call takes from its inputs. Sizes of one name are the same size.
Expr var(const std::string& name = {});

Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
/// True division, which gives a float. `floordiv` divides integers.
Expr operator/(const Expr& a, const Expr& b);
/// Division and remainder both round down. If the dividend is a size or an axis, the divisor must be positive.
Expr floordiv(const Expr& a, const Expr& b);
Expr operator%(const Expr& a, const Expr& b);
Expr operator-(const Expr& a);
Expr minimum(const Expr& a, const Expr& b);
Expr maximum(const Expr& a, const Expr& b);
Expr power(const Expr& a, const Expr& b);

Expr operator<(const Expr& a, const Expr& b);
Expr operator<=(const Expr& a, const Expr& b);
Expr operator>(const Expr& a, const Expr& b);
Expr operator>=(const Expr& a, const Expr& b);
Expr operator==(const Expr& a, const Expr& b);
Expr operator!=(const Expr& a, const Expr& b);
Expr operator&&(const Expr& a, const Expr& b);
Expr operator||(const Expr& a, const Expr& b);
Expr operator!(const Expr& a);
/// The side that is not chosen may read out of range.
Expr if_then_else(const Expr& condition, const Expr& then, const Expr& otherwise);

Expr cast(const Expr& x, Dtype dtype);
Expr abs(const Expr& x);
Expr sqrt(const Expr& x);
Expr exp(const Expr& x);
Expr log(const Expr& x);
Expr tanh(const Expr& x);
Expr sigmoid(const Expr& x);
Expr erf(const Expr& x);
Expr sin(const Expr& x);
Expr cos(const Expr& x);
Expr floor(const Expr& x);
Expr ceil(const Expr& x);

/// A loop of a stage, and the index that it runs through.
class Axis : public Expr {
 public:
  Axis(std::shared_ptr<const detail::Loop> loop, Expr index) : Expr(std::move(index)), loop_(std::move(loop)) {}

  const std::string& name() const;
  Expr extent() const;
  const detail::Loop& loop() const { return *loop_; }

 private:
  std::shared_ptr<const detail::Loop> loop_;
};

/// Runs through [begin, end).
Axis reduce_axis(const Expr& begin, const Expr& end, const std::string& name = "k");

// A reduction must be the whole body of a `compute`.
Expr sum(const Expr& term, const std::vector<Axis>& axes);
Expr max(const Expr& term, const std::vector<Axis>& axes);
Expr min(const Expr& term, const std::vector<Axis>& axes);

class Tensor {
 public:
  explicit Tensor(std::shared_ptr<const detail::Operation> operation) : operation_(std::move(operation)) {}

  const std::string& name() const;
  Dtype dtype() const;
  std::vector<Expr> shape() const;
  const std::vector<Axis>& axis() const;
  const std::vector<Axis>& reduce_axis() const;

  Expr at(const std::vector<Expr>& indices) const;
  template <class... Indices>
  Expr operator()(const Indices&... indices) const {
    return at({indices...});
  }

  const detail::Operation& operator*() const { return *operation_; }
  const detail::Operation* operator->() const { return operation_.get(); }
  bool operator==(const Tensor&) const = default;

 private:
  std::shared_ptr<const detail::Operation> operation_;
};

Tensor placeholder(const std::vector<Expr>& shape, Dtype dtype = float32, const std::string& name = "placeholder");

/// Defines a tensor by a function of its indices, one for each axis. `axis_names` are for messages.
Tensor compute_indexed(const std::vector<Expr>& shape, const std::function<Expr(const std::vector<Expr>&)>& element,
                       const std::string& name = "compute", const std::vector<std::string>& axis_names = {});

/// `compute({m, n}, [&](Expr i, Expr j) { return a(j, i); })`
template <std::size_t kRank, class Element>
Tensor compute(const Expr (&shape)[kRank], const Element& element, const std::string& name = "compute") {
  const auto spread = [&]<std::size_t... kAxes>(const std::vector<Expr>& index, std::index_sequence<kAxes...>) {
    return element(index[kAxes]...);
  };
  return compute_indexed(
      {shape, shape + kRank},
      [&](const std::vector<Expr>& index) -> Expr { return spread(index, std::make_index_sequence<kRank>()); }, name);
}

/// Calls a C function of a shared library, which is loaded with the kernel. An empty `library` means the process.
/// A tensor is passed as the address of its dense elements, an integer in 64 bits, and a float as it was cast.
Expr call_extern(const std::string& symbol, const std::vector<std::variant<Tensor, Expr>>& arguments,
                 const std::string& library = {});

/// A tensor that external code fills. `calls` takes the inputs and the result, and returns the `call_extern`s to make.
Tensor extern_(const std::vector<Expr>& shape, const std::vector<Tensor>& inputs,
               const std::function<std::vector<Expr>(const std::vector<Tensor>&, const Tensor&)>& calls,
               Dtype dtype = float32, const std::string& name = "extern");

struct ThreadAxis {
  std::string tag;
};
/// "blockIdx.x" to "threadIdx.z".
ThreadAxis thread_axis(const std::string& tag);

/// The loop nest that computes one tensor. An illegal change throws Error, at once or in `build`, and lists the legal
/// ones.
class Stage {
 public:
  explicit Stage(std::shared_ptr<detail::StagePlan> plan) : plan_(std::move(plan)) {}

  const Tensor& op() const;
  /// The stage's loops, outermost first.
  const std::vector<Axis>& loops() const;

  /// Both return the outer loop and the inner one. `factor` or `parts` need not divide the extent.
  std::pair<Axis, Axis> split(const Axis& axis, std::int64_t factor) const;
  std::pair<Axis, Axis> split_into(const Axis& axis, std::int64_t parts) const;
  /// Splits both loops, and returns and orders them as x outer, y outer, x inner, y inner.
  std::tuple<Axis, Axis, Axis, Axis> tile(const Axis& x, const Axis& y, std::int64_t x_factor,
                                          std::int64_t y_factor) const;
  /// Fuses adjacent loops, given outermost first, into one.
  Axis fuse(const std::vector<Axis>& axes) const;
  /// Puts the given loops in this order, within the places that they occupy. Other loops stay where they are.
  void reorder(const std::vector<Axis>& axes) const;

  void unroll(const Axis& axis) const;
  void vectorize(const Axis& axis) const;
  void parallel(const Axis& axis) const;
  /// On a GPU, runs each iteration in a block or a thread of its own.
  void bind(const Axis& axis, const ThreadAxis& threads) const;
  /// Chooses the memory of a stage that is computed at a loop: "local" to each thread, or "shared" by a GPU's block,
  /// whose threads then compute the stage together.
  void set_scope(const std::string& scope) const;

  /// Computes the stage inside a loop of its only reader: in each iteration, just the part that the iteration reads.
  void compute_at(const Stage& reader, const Axis& axis) const;
  /// Computes each element where it is read, and stores none.
  void compute_inline() const;
  void compute_root() const;

  const detail::StagePlan& operator*() const { return *plan_; }
  const detail::StagePlan* operator->() const { return plan_.get(); }

 private:
  std::shared_ptr<detail::StagePlan> plan_;
};

class Schedule {
 public:
  explicit Schedule(const std::vector<Tensor>& outputs);

  Stage operator[](const Tensor& tensor) const;
  /// The stages, each after those that it reads.
  const std::vector<Stage>& stages() const { return stages_; }

 private:
  std::vector<Stage> stages_;
};

inline Schedule create_schedule(const std::vector<Tensor>& outputs) { return Schedule(outputs); }

/// `arguments` are the placeholders, then the tensors that the function gives.
Model build(const Schedule& schedule, const std::vector<Tensor>& arguments, const CompileOptions& options = {});
/// The loops that `build` would compile, as text for people.
std::string lower(const Schedule& schedule, const std::vector<Tensor>& arguments, const std::string& target = "native");

/// A target's vector registers, for choosing the size of a tile.
struct VectorUnit {
  int lanes;  ///< How many float32 values a register holds.
  int registers;
};
VectorUnit vector_unit(const std::string& target = "native");

}  // namespace planish::te
#pragma GCC visibility pop
