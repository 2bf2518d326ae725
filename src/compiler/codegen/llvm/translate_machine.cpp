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

Value* ExprTranslator::machine_operation(const loop::Expr& expr, llvm::ArrayRef<Value*> x) {
  using namespace llvm::Intrinsic;
  const bool is_x86 = llvm::Triple(module_.getTargetTriple()).isX86();
  const int lanes = expr->operands[0].lanes();
  llvm::Type* type = type_of(expr.type());
  const auto by_width = [&](ID narrow, ID middle, ID wide, llvm::ArrayRef<Value*> operands) {
    const int bytes = expr.lanes() * size_of(expr.type().element);
    return ir_.CreateIntrinsic(std::array{narrow, middle, wide}.at(bytes / 32), {}, operands);
  };
  const auto shuffled = [&](Value* vector, int count, const std::function<int(int)>& source) {
    std::vector<int> order(count);
    for (int lane = 0; lane < count; ++lane) order[lane] = source(lane);
    return ir_.CreateShuffleVector(vector, order);
  };
  switch (expr->op) {
    case Op::byte_dot: return ir_.CreateIntrinsic(x86_avx512_vpdpbusd_512, {}, {x[2], x[0], x[1]});
    case Op::signed_byte_dot: {
      llvm::Type* bytes = type_of({DType::i8, 4 * lanes});
      return ir_.CreateIntrinsic(aarch64_neon_sdot, {type, bytes},
                                 {x[2], ir_.CreateBitCast(x[0], bytes), ir_.CreateBitCast(x[1], bytes)});
    }
    case Op::bf16_dot: {
      llvm::Type* halves = llvm::FixedVectorType::get(ir_.getBFloatTy(), 2 * lanes);
      const std::array operands{x[2], ir_.CreateBitCast(x[0], halves), ir_.CreateBitCast(x[1], halves)};
      return is_x86 ? ir_.CreateIntrinsic(x86_avx512bf16_dpbf16ps_512, {}, operands)
                    : ir_.CreateIntrinsic(aarch64_neon_bfdot, {type, halves}, operands);
    }
    case Op::narrow_to_bf16:
      return ir_.CreateBitCast(ir_.CreateFPTrunc(x[0], type->getWithNewType(ir_.getBFloatTy())), type);
    case Op::pair_dot: {
      if (is_x86) return by_width(x86_ssse3_pmadd_ub_sw_128, x86_avx2_pmadd_ub_sw, x86_avx512_pmaddubs_w_512, x);
      const auto products = [&](int first) {
        const auto half = [&](Value* vector) {
          return shuffled(vector, lanes / 2, [&](int lane) { return first + lane; });
        };
        return ir_.CreateIntrinsic(aarch64_neon_smull, {type}, {half(x[0]), half(x[1])});
      };
      return ir_.CreateIntrinsic(aarch64_neon_addp, {type}, {products(0), products(lanes / 2)});
    }
    case Op::add_pairs:
      if (!is_x86) return ir_.CreateIntrinsic(aarch64_neon_saddlp, {type, x[0]->getType()}, x);
      return by_width(x86_sse2_pmadd_wd, x86_avx2_pmadd_wd, x86_avx512_pmaddw_d_512,
                      {x[0], llvm::ConstantInt::get(x[0]->getType(), 1)});
    case Op::swap_pairs: return shuffled(x[0], lanes, [](int lane) { return lane ^ 1; });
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
