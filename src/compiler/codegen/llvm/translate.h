#pragma once

#include <llvm/IR/IRBuilder.h>

#include <unordered_map>

#include "compiler/codegen/object.h"
#include "ir/loop/stmt.h"

namespace planish::codegen {

/// Turns expressions into instructions at the builder's position.
class ExprTranslator {
 public:
  struct TranslatedVariable {
    llvm::Value* value;
    loop::Type type;
    bool is_mutable = false;  ///< Then `value` is its stack slot.
  };

  ExprTranslator(llvm::Module& module, llvm::IRBuilder<>& ir) : module_(module), ir_(ir) {}

  llvm::Type* type_of(loop::Type type) const;
  llvm::Value* translate(const loop::PrimExpr& expr);
  void store(const loop::Store& store);

  std::unordered_map<std::string, TranslatedVariable> variables;

 private:
  /// One address, or a vector of them if the access is not contiguous.
  llvm::Value* address_of(const loop::PrimExpr& pointer, const loop::PrimExpr& index);
  llvm::Type* stored_type(loop::Type type) const;
  llvm::Value* load(const loop::PrimExpr& expr);
  llvm::Value* constant(const loop::PrimExpr& expr) const;
  llvm::Value* arithmetic(const loop::PrimExpr& expr, llvm::ArrayRef<llvm::Value*> x);
  /// What each architecture spells in its own way.
  llvm::Value* machine_operation(const loop::PrimExpr& expr, llvm::ArrayRef<llvm::Value*> x);
  llvm::Value* intrinsic(const loop::PrimExpr& expr, llvm::ArrayRef<llvm::Value*> x);
  llvm::Value* integer_divide(const loop::PrimExpr& expr, llvm::Value* a, llvm::Value* b);
  llvm::Value* extremum(bool greatest, ElementType dtype, llvm::Value* a, llvm::Value* b);
  llvm::Value* less(ElementType dtype, llvm::Value* a, llvm::Value* b);
  llvm::Value* saturated(llvm::Value* real, loop::Type to);
  llvm::Value* convert(llvm::Value* value, loop::Type from, loop::Type to);
  llvm::Value* horizontal(const loop::PrimExpr& expr, llvm::Value* vector);
  llvm::Value* call(const std::string& name, llvm::Type* result, llvm::ArrayRef<llvm::Value*> arguments);
  llvm::Value* call_for_each_lane(const loop::PrimExpr& expr, llvm::ArrayRef<llvm::Value*> arguments);

  llvm::Module& module_;
  llvm::IRBuilder<>& ir_;
};

/// Adds the functions and data of a part of `source` to `module`, and declares what those use of other parts.
void translate(const loop::IrModule& source, ModulePart part, llvm::Module& module);

}  // namespace planish::codegen
