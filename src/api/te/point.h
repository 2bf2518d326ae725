#pragma once

#include "api/te/lowering.h"

namespace planish::te {

/// Generates expressions at one index of a stage, or at a vector of them.
class Point {
 public:
  /// An index that contains the symbol `lane` stands for a vector of `width` indices.
  Point(StageLowering& lowering, const Dim& lane, int width);

  /// Turns off the lanes where `is_active` is false. `keeps_first` promises that the first lane stays on.
  void restrict_lanes(const loop::PrimExpr& is_active, bool keeps_first);

  loop::PrimExpr number(const Dim& index) const;
  /// `expr` is part of the body of `operation`, whose axes have these values.
  loop::PrimExpr evaluate(const Operation& operation, const Expr& expr, const Bindings& axes);
  loop::PrimExpr load(const TensorBox& region, const Shape& index) const { return load(region, index, guard_); }
  void store(const TensorBox& region, const Shape& index, const loop::PrimExpr& value) const;

 private:
  struct Scope {
    const Operation& operation;
    const Bindings& axes;
    loop::PrimExpr guard;  ///< Where it is false, indices may be out of range.
    std::map<const Expression*, loop::PrimExpr> known;
  };

  loop::PrimExpr evaluate(Scope& scope, const Expr& expr);
  loop::PrimExpr read(Scope& scope, const Expression& read);
  loop::PrimExpr load(const TensorBox& region, const Shape& index, const loop::PrimExpr& guard) const;
  const TensorBox& region_of(const Tensor& tensor);
  bool is_vector(const Dim& index) const;

  StageLowering& lowering_;
  std::string lane_;
  int width_;
  std::map<std::string, loop::PrimExpr> vectors_;  ///< The symbols that differ between lanes.
  loop::PrimExpr tail_ = loop::boolean(true);      ///< Masks vector accesses only.
  loop::PrimExpr guard_ = loop::boolean(true);
};

}  // namespace planish::te
