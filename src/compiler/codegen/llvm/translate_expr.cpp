#include <llvm/IR/Module.h>

#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/half.h"
#include "compiler/codegen/llvm/translate.h"

namespace planish::codegen {

using llvm::Value;
using loop::Op;
using loop::PrimExpr;

llvm::Type* ExprTranslator::type_of(loop::Type type) const {
  if (type.is_pointer) return ir_.getPtrTy();
  llvm::Type* element = nullptr;
  if (type.element == ElementType::boolean) element = ir_.getInt1Ty();
  // Halves and complex numbers are only moved, or taken apart as bits.
  if (is_integer(type.element) || is_half(type.element) || type.element == ElementType::c64) {
    element = ir_.getIntNTy(8 * size_of(type.element));
  }
  if (type.element == ElementType::f32) element = ir_.getFloatTy();
  if (type.element == ElementType::f64) element = ir_.getDoubleTy();
  if (!element) throw InternalError("no code can be generated for {}", type.str());
  return type.lanes == 1 ? element : llvm::FixedVectorType::get(element, type.lanes);
}

llvm::Type* ExprTranslator::stored_type(loop::Type type) const {
  return type_of({type.element == ElementType::boolean ? ElementType::u8 : type.element, type.lanes});
}

Value* ExprTranslator::address_of(const PrimExpr& pointer, const PrimExpr& index) {
  llvm::Type* element = stored_type({pointer.type().element});
  const PrimExpr& first = index->op == Op::ramp && index->integer == 1 ? index->operands[0] : index;
  Value* base = translate(pointer);
  if (first->op != Op::index) return ir_.CreateGEP(element, base, translate(first));
  // The constant comes last, so that the accesses of a tile share one register and differ by displacement.
  const std::int64_t displacement = first->integer.constant_term();
  base = ir_.CreateGEP(element, base, translate(first->integer - displacement));
  return ir_.CreateGEP(element, base, ir_.getInt64(displacement));
}

Value* ExprTranslator::load(const PrimExpr& expr) {
  Value* address = address_of(expr->operands[0], expr->operands[1]);
  Value* mask = expr->operands.size() > 2 ? translate(expr->operands[2]) : nullptr;
  llvm::Type* type = stored_type(expr.type());
  const llvm::Align alignment(size_of(expr.type().element));
  Value* value = nullptr;
  if (address->getType()->isVectorTy()) {
    value = ir_.CreateMaskedGather(type, address, alignment, mask, llvm::Constant::getNullValue(type));
  } else if (!mask) {
    value = ir_.CreateAlignedLoad(type, address, alignment);
  } else if (expr.lanes() > 1) {
    value = ir_.CreateMaskedLoad(type, address, alignment, mask, llvm::Constant::getNullValue(type));
  } else {
    llvm::Type* single = llvm::FixedVectorType::get(type, 1);
    value = ir_.CreateMaskedLoad(single, address, alignment, ir_.CreateVectorSplat(1, mask),
                                 llvm::Constant::getNullValue(single));
    value = ir_.CreateExtractElement(value, std::uint64_t{0});
  }
  return expr.type().element == ElementType::boolean ? ir_.CreateIsNotNull(value) : value;
}

void ExprTranslator::store(const loop::Store& store) {
  Value* address = address_of(store.pointer, store.index);
  Value* value = translate(store.value);
  Value* mask = store.mask ? translate(store.mask) : nullptr;
  const loop::Type type = store.value.type();
  if (type.element == ElementType::boolean) value = ir_.CreateZExt(value, stored_type(type));
  const llvm::Align alignment(size_of(type.element));
  if (address->getType()->isVectorTy()) {
    ir_.CreateMaskedScatter(value, address, alignment, mask);
  } else if (!mask) {
    ir_.CreateAlignedStore(value, address, alignment);
  } else if (type.lanes > 1) {
    ir_.CreateMaskedStore(value, address, alignment, mask);
  } else {
    ir_.CreateMaskedStore(ir_.CreateVectorSplat(1, value), address, alignment, ir_.CreateVectorSplat(1, mask));
  }
}

Value* ExprTranslator::constant(const PrimExpr& expr) const {
  llvm::Type* type = type_of(expr.type());
  const auto single = static_cast<float>(expr->real);
  if (expr.type().element == ElementType::f16) return llvm::ConstantInt::get(type, f32_to_f16(single));
  if (expr.type().element == ElementType::bf16) return llvm::ConstantInt::get(type, f32_to_bf16(single));
  if (is_float(expr.type().element)) return llvm::ConstantFP::get(type, expr->real);
  const llvm::APInt bits(64, static_cast<std::uint64_t>(expr->integer.constant()));
  return llvm::ConstantInt::get(type, bits.trunc(type->getScalarSizeInBits()));
}

Value* ExprTranslator::less(ElementType dtype, Value* a, Value* b) {
  if (is_float(dtype)) return ir_.CreateFCmpOLT(a, b);
  return is_signed_integer(dtype) ? ir_.CreateICmpSLT(a, b) : ir_.CreateICmpULT(a, b);
}

Value* ExprTranslator::extremum(bool greatest, ElementType dtype, Value* a, Value* b) {
  if (llvm::isa<llvm::Constant>(a)) std::swap(a, b);
  // A NaN in `a` fails the comparison and stays. The test of `b` folds away for a constant, leaving one instruction.
  Value* chosen = ir_.CreateSelect(greatest ? less(dtype, a, b) : less(dtype, b, a), b, a);
  if (!is_float(dtype)) return chosen;
  // With `b` as the NaN, LLVM would merge the two selects, and lose the CPU's own maximum.
  return ir_.CreateSelect(ir_.CreateFCmpUNO(b, b), llvm::ConstantFP::getQNaN(b->getType()), chosen);
}

Value* ExprTranslator::integer_divide(const PrimExpr& expr, Value* a, Value* b) {
  llvm::Type* type = a->getType();
  Value* zero = llvm::Constant::getNullValue(type);
  Value* one = llvm::ConstantInt::get(type, 1);
  Value* by_zero = ir_.CreateICmpEQ(b, zero);
  b = ir_.CreateSelect(by_zero, one, b);
  // No CPU divides vectors of integers, but the quotient in f64 of two of 32 bits truncates to the right one.
  const bool is_by_floats = type->isVectorTy() && type->getScalarSizeInBits() <= 32 && !llvm::isa<llvm::Constant>(b);
  llvm::Type* reals = type_of({ElementType::f64, expr.lanes()});
  if (!is_signed_integer(expr.type().element)) {
    Value* quotient =
        is_by_floats ? ir_.CreateFPToUI(ir_.CreateFDiv(ir_.CreateUIToFP(a, reals), ir_.CreateUIToFP(b, reals)), type)
                     : ir_.CreateUDiv(a, b);
    return ir_.CreateSelect(by_zero, zero, quotient);
  }
  // Dividing the lowest integer by -1 would trap too.
  Value* by_minus_one = ir_.CreateICmpEQ(b, llvm::Constant::getAllOnesValue(type));
  b = ir_.CreateSelect(by_minus_one, one, b);
  Value* quotient = is_by_floats
                        ? ir_.CreateFPToSI(ir_.CreateFDiv(ir_.CreateSIToFP(a, reals), ir_.CreateSIToFP(b, reals)), type)
                        : ir_.CreateSDiv(a, b);
  if (expr->op == Op::floor_div) {
    quotient = ir_.CreateAdd(quotient, ir_.CreateSExt(ir_.CreateICmpSLT(ir_.CreateSRem(a, b), zero), type));
  }
  return ir_.CreateSelect(by_zero, zero, ir_.CreateSelect(by_minus_one, ir_.CreateNeg(a), quotient));
}

// LLVM's saturating conversions take vectors apart on x86.
Value* ExprTranslator::saturated(Value* real, loop::Type to) {
  llvm::Type* type = type_of(to);
  const unsigned bits = type->getScalarSizeInBits();
  const bool is_signed = is_signed_integer(to.element);
  const double end = std::ldexp(1.0, static_cast<int>(bits) - (is_signed ? 1 : 0));
  const auto number = [&](double value) { return llvm::ConstantFP::get(real->getType(), value); };
  const double low = is_signed ? -end : 0;
  real = ir_.CreateSelect(ir_.CreateFCmpOGT(real, number(low)), real,
                          ir_.CreateSelect(ir_.CreateFCmpUNO(real, real), number(0), number(low)));
  if (bits < 32) {
    real = ir_.CreateSelect(ir_.CreateFCmpOLT(real, number(end - 1)), real, number(end - 1));
    return ir_.CreateTrunc(ir_.CreateFPToSI(real, type_of({ElementType::i32, to.lanes})), type);
  }
  const llvm::APInt highest = is_signed ? llvm::APInt::getSignedMaxValue(bits) : llvm::APInt::getMaxValue(bits);
  return ir_.CreateSelect(ir_.CreateFCmpOLT(real, number(end)),
                          is_signed ? ir_.CreateFPToSI(real, type) : ir_.CreateFPToUI(real, type),
                          llvm::ConstantInt::get(type, highest));
}

Value* ExprTranslator::convert(Value* value, loop::Type from, loop::Type to) {
  llvm::Type* type = type_of(to);
  if (is_float(from.element)) {
    if (is_float(to.element)) return ir_.CreateFPCast(value, type);
    if (to.element == ElementType::boolean)
      return ir_.CreateFCmpUNE(value, llvm::Constant::getNullValue(value->getType()));
    return saturated(value, to);
  }
  if (from.element == ElementType::boolean && is_float(to.element))
    return ir_.CreateSelect(value, llvm::ConstantFP::get(type, 1), llvm::ConstantFP::get(type, 0));
  const bool is_signed = is_signed_integer(from.element);
  if (is_float(to.element)) return is_signed ? ir_.CreateSIToFP(value, type) : ir_.CreateUIToFP(value, type);
  return to.element == ElementType::boolean ? ir_.CreateIsNotNull(value) : ir_.CreateIntCast(value, type, is_signed);
}

Value* ExprTranslator::horizontal(const PrimExpr& expr, Value* vector) {
  const ElementType dtype = expr.type().element;
  if (dtype == ElementType::boolean && expr->op == Op::horizontal_max) return ir_.CreateOrReduce(vector);
  // One test for NaN beside the tree of maxima is faster than a test at each of its levels.
  const bool tests_nan = expr->op == Op::horizontal_max && is_float(dtype);
  Value* has_nan = tests_nan ? ir_.CreateOrReduce(ir_.CreateFCmpUNO(vector, vector)) : nullptr;
  for (int half = expr->operands[0].lanes() / 2; half > 0; half /= 2) {
    std::vector<int> lanes(half);
    std::iota(lanes.begin(), lanes.end(), 0);
    Value* low = ir_.CreateShuffleVector(vector, lanes);
    std::iota(lanes.begin(), lanes.end(), half);
    Value* high = ir_.CreateShuffleVector(vector, lanes);
    if (expr->op == Op::horizontal_max) {
      vector = ir_.CreateSelect(less(dtype, low, high), high, low);
    } else {
      vector = is_float(dtype) ? ir_.CreateFAdd(low, high) : ir_.CreateAdd(low, high);
    }
  }
  Value* result = ir_.CreateExtractElement(vector, std::uint64_t{0});
  return tests_nan ? ir_.CreateSelect(has_nan, llvm::ConstantFP::getQNaN(result->getType()), result) : result;
}

Value* ExprTranslator::call(const std::string& name, llvm::Type* result, llvm::ArrayRef<Value*> arguments) {
  const llvm::ArrayRef<Value*> passed = name.empty() ? arguments.drop_front() : arguments;
  std::vector<llvm::Type*> types;
  for (const Value* argument : passed) types.push_back(argument->getType());
  llvm::FunctionType* type = llvm::FunctionType::get(result, types, false);
  return ir_.CreateCall(type, name.empty() ? arguments[0] : module_.getOrInsertFunction(name, type).getCallee(),
                        passed);
}

Value* ExprTranslator::call_for_each_lane(const PrimExpr& expr, llvm::ArrayRef<Value*> arguments) {
  const std::string name = expr->name + (expr.type().element == ElementType::f32 ? "f" : "");
  llvm::Type* element = type_of({expr.type().element});
  const auto call_library = [&](llvm::ArrayRef<Value*> scalars) {
    auto* result = llvm::cast<llvm::CallInst>(call(name, element, scalars));
    // LLVM may otherwise swap it for a function that the system stubs lack.
    result->addFnAttr(llvm::Attribute::NoBuiltin);
    return result;
  };
  if (expr.lanes() == 1) return call_library(arguments);
  Value* result = llvm::PoisonValue::get(type_of(expr.type()));
  for (int lane = 0; lane < expr.lanes(); ++lane) {
    std::vector<Value*> scalars;
    for (Value* argument : arguments) scalars.push_back(ir_.CreateExtractElement(argument, lane));
    result = ir_.CreateInsertElement(result, call_library(scalars), lane);
  }
  return result;
}

Value* ExprTranslator::arithmetic(const PrimExpr& expr, llvm::ArrayRef<Value*> x) {
  const ElementType dtype = expr->operands[0].type().element;
  const bool real = is_float(dtype);
  switch (expr->op) {
    case Op::add: return real ? ir_.CreateFAdd(x[0], x[1]) : ir_.CreateAdd(x[0], x[1]);
    case Op::sub: return real ? ir_.CreateFSub(x[0], x[1]) : ir_.CreateSub(x[0], x[1]);
    case Op::mul: return real ? ir_.CreateFMul(x[0], x[1]) : ir_.CreateMul(x[0], x[1]);
    case Op::div:
    case Op::floor_div: return real ? ir_.CreateFDiv(x[0], x[1]) : integer_divide(expr, x[0], x[1]);
    case Op::min:
    case Op::max: return extremum(expr->op == Op::max, dtype, x[0], x[1]);
    case Op::multiply_add: return ir_.CreateIntrinsic(llvm::Intrinsic::fmuladd, {x[0]->getType()}, x);
    case Op::neg: return real ? ir_.CreateFNeg(x[0]) : ir_.CreateNeg(x[0]);
    case Op::abs:
      if (real) return ir_.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x[0]);
      return is_signed_integer(dtype) ? extremum(true, dtype, x[0], ir_.CreateNeg(x[0])) : x[0];
    case Op::sqrt: return ir_.CreateUnaryIntrinsic(llvm::Intrinsic::sqrt, x[0]);
    case Op::floor: return ir_.CreateUnaryIntrinsic(llvm::Intrinsic::floor, x[0]);
    case Op::round: return ir_.CreateUnaryIntrinsic(llvm::Intrinsic::roundeven, x[0]);
    case Op::shift_left: return ir_.CreateShl(x[0], x[1]);
    case Op::shift_right: return is_signed_integer(dtype) ? ir_.CreateAShr(x[0], x[1]) : ir_.CreateLShr(x[0], x[1]);
    case Op::bit_and: return ir_.CreateAnd(x[0], x[1]);
    case Op::bit_or: return ir_.CreateOr(x[0], x[1]);
    case Op::bit_xor: return ir_.CreateXor(x[0], x[1]);
    case Op::less: return less(dtype, x[0], x[1]);
    case Op::equal: return real ? ir_.CreateFCmpOEQ(x[0], x[1]) : ir_.CreateICmpEQ(x[0], x[1]);
    case Op::logical_not: return ir_.CreateNot(x[0]);
    case Op::select: return ir_.CreateSelect(x[0], x[1], x[2]);
    case Op::cast: return convert(x[0], expr->operands[0].type(), expr.type());
    case Op::bit_cast: return ir_.CreateBitOrPointerCast(x[0], type_of(expr.type()));
    case Op::horizontal_add:
    case Op::horizontal_max: return horizontal(expr, x[0]);
    case Op::splat: return ir_.CreateVectorSplat(expr.lanes(), x[0]);
    case Op::ramp: {
      llvm::Type* type = type_of(expr.type());
      Value* steps =
          ir_.CreateMul(ir_.CreateStepVector(type), llvm::ConstantInt::get(type, expr->integer.constant(), true));
      return ir_.CreateAdd(ir_.CreateVectorSplat(expr.lanes(), x[0]), steps);
    }
    default: return machine_operation(expr, x);
  }
}

Value* ExprTranslator::translate(const PrimExpr& expr) {
  switch (expr->op) {
    case Op::index:
      return translate(loop::expand(expr->integer, [](const std::string& name) { return loop::variable(name, {}); }));
    case Op::literal: return constant(expr);
    case Op::data: return module_.getNamedGlobal(expr->name);
    case Op::variable: {
      const TranslatedVariable& variable = variables.at(expr->name);
      return variable.is_mutable ? ir_.CreateLoad(type_of(variable.type), variable.value) : variable.value;
    }
    case Op::load: return load(expr);
    case Op::address: return address_of(expr->operands[0], expr->operands[1]);
    default: break;
  }
  llvm::SmallVector<Value*> operands;
  for (const PrimExpr& operand : expr->operands) operands.push_back(translate(operand));
  if (expr->op == Op::call) return call(expr->name, ir_.getInt64Ty(), operands);
  return expr->op == Op::math ? call_for_each_lane(expr, operands) : arithmetic(expr, operands);
}

}  // namespace planish::codegen
