#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>
#include <llvm/IR/Module.h>
#include <llvm/TargetParser/Triple.h>

#include "base/error.h"
#include "compiler/codegen/llvm/translate.h"

namespace planish::codegen {

using llvm::Value;
using loop::Op;

Value* ExprTranslator::intrinsic(const loop::PrimExpr& expr, llvm::ArrayRef<Value*> x) {
#if LLVM_VERSION_MAJOR >= 20
  const llvm::Intrinsic::ID id = llvm::Intrinsic::lookupIntrinsicID(expr->name);
#else
  const llvm::Intrinsic::ID id = llvm::Function::lookupIntrinsicID(expr->name);
#endif
  if (id == llvm::Intrinsic::not_intrinsic) throw InternalError("LLVM has no intrinsic {}", expr->name);
  std::vector<Value*> arguments(x.size());
  for (unsigned i = 0; i < x.size(); ++i) {
    llvm::Type* type = x[i]->getType();
    if (!llvm::Intrinsic::isOverloaded(id)) {
      // Some take their bytes as vectors of i32, depending on LLVM's version.
      type = llvm::Intrinsic::getType(ir_.getContext(), id)->getParamType(i);
    } else if (expr->operands[i].type().element == ElementType::bf16) {
      type = type->getWithNewType(ir_.getBFloatTy());
    }
    arguments[i] = ir_.CreateBitCast(x[i], type);
  }
  return ir_.CreateIntrinsic(type_of(expr.type()), id, arguments);
}

Value* ExprTranslator::machine_operation(const loop::PrimExpr& expr, llvm::ArrayRef<Value*> x) {
  using namespace llvm::Intrinsic;
  const bool is_x86 = llvm::Triple(module_.getTargetTriple()).isX86();
  llvm::Type* type = type_of(expr.type());
  const auto by_width = [&](ID narrow, ID middle, ID wide, llvm::ArrayRef<Value*> operands) {
    const int bytes = expr.lanes() * size_of(expr.type().element);
    return ir_.CreateIntrinsic(std::array{narrow, middle, wide}.at(bytes / 32), {}, operands);
  };
  switch (expr->op) {
    case Op::intrinsic: return intrinsic(expr, x);
    case Op::shuffle:
      return ir_.CreateShuffleVector(x.size() == 1 ? x[0] : llvm::concatenateVectors(ir_, x), expr->order);
    case Op::narrow_to_bf16:
      return ir_.CreateBitCast(ir_.CreateFPTrunc(x[0], type->getWithNewType(ir_.getBFloatTy())), type);
    case Op::add_pairs:
      if (!is_x86) return ir_.CreateIntrinsic(aarch64_neon_saddlp, {type, x[0]->getType()}, x);
      return by_width(x86_sse2_pmadd_wd, x86_avx2_pmadd_wd, x86_avx512_pmaddw_d_512,
                      {x[0], llvm::ConstantInt::get(x[0]->getType(), 1)});
    case Op::look_up:
      if (!is_x86) return ir_.CreateIntrinsic(aarch64_neon_tbl1, {type}, x);
      return by_width(x86_ssse3_pshuf_b_128, x86_avx2_pshuf_b, x86_avx512_pshuf_b_512, x);
    case Op::widen_half: return ir_.CreateFPExt(ir_.CreateBitCast(x[0], type->getWithNewType(ir_.getHalfTy())), type);
    case Op::times_power_of_two: {
      constexpr int kCurrentRounding = 4;
      return ir_.CreateIntrinsic(x86_avx512_mask_scalef_ps_512, {},
                                 {x[0], x[1], x[0], ir_.getInt16(UINT16_MAX), ir_.getInt32(kCurrentRounding)});
    }
    case Op::pinned:
      return ir_.CreateCall(
          llvm::InlineAsm::get(llvm::FunctionType::get(type, {type}, false), "", is_x86 ? "=v,0" : "=w,0", false), x);
    default: throw InternalError("cannot translate {}", expr.str());
  }
}

}  // namespace planish::codegen
