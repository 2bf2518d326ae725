#pragma once

#include "api/te/lowering.h"

namespace planish::te {

/// Generates expressions at one index of a stage, or at a vector of them.
class Point {
 public:
  /// An index that contains the symbol `lane` stands for a vector of `width` indices.
  Point(StageLowering& lowering, const Dim& lane, int width);

  /// Turns off the lanes where `is_active` is false. `keeps_first` promises that the first lane stays on.
  void restrict_lanes(const loop::Expr& is_active, bool keeps_first);

  loop::Expr number(const Dim& index) const;
  /// `expr` is part of the body of `operation`, whose axes have these values.
  loop::Expr evaluate(const Operation& operation, const Expr& expr, const Bindings& axes);
  loop::Expr load(const TensorBox& region, const Shape& index) const { return load(region, index, guard_); }
  void store(const TensorBox& region, const Shape& index, const loop::Expr& value) const;

 private:
  struct Scope {
    const Operation& operation;
    const Bindings& axes;
    loop::Expr guard;  ///< Where it is false, indices may be out of range.
    std::map<const Expression*, loop::Expr> known;
  };

  loop::Expr evaluate(Scope& scope, const Expr& expr);
  loop::Expr read(Scope& scope, const Expression& read);
  loop::Expr load(const TensorBox& region, const Shape& index, const loop::Expr& guard) const;
  const TensorBox& region_of(const Tensor& tensor);
  bool is_vector(const Dim& index) const;

  StageLowering& lowering_;
  std::string lane_;
  int width_;
  std::map<std::string, loop::Expr> vectors_;  ///< The symbols that differ between lanes.
  loop::Expr tail_ = loop::boolean(true);      ///< Masks vector accesses only.
  loop::Expr guard_ = loop::boolean(true);
};

}  // namespace planish::te
