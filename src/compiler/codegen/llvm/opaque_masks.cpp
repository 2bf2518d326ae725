#include "compiler/codegen/llvm/opaque_masks.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>

namespace planish::codegen {

void make_wide_masks_opaque(llvm::Function& function, const Target& target) {
  constexpr int kAvxBytes = 32;
  if (target.platform.architecture != Architecture::x86_64 || target.vector_bytes != kAvxBytes) return;
  for (llvm::Instruction& instruction : llvm::instructions(function)) {
    auto* load = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
    if (!load || load->getIntrinsicID() != llvm::Intrinsic::masked_load) continue;
    const auto* type = llvm::cast<llvm::FixedVectorType>(load->getType());
    // The last two arguments are the mask and the value of the inactive lanes.
    llvm::Use& mask = load->getArgOperandUse(load->arg_size() - 2);
    if (llvm::isa<llvm::Constant>(mask) || type->getPrimitiveSizeInBits() / 8 <= kAvxBytes) continue;
    llvm::IRBuilder<> builder(load);
    auto* signature = llvm::FunctionType::get(builder.getInt32Ty(), {builder.getInt32Ty()}, false);
    llvm::Value* zero = builder.CreateCall(llvm::InlineAsm::get(signature, "", "=r,0", false), {builder.getInt32(0)});
    llvm::Value* never = builder.CreateTrunc(zero, builder.getInt1Ty());
    mask.set(builder.CreateOr(mask, builder.CreateVectorSplat(type->getNumElements(), never)));
  }
}

}  // namespace planish::codegen
