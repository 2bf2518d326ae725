#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/Module.h>
#include <llvm/TargetParser/Triple.h>

#include <span>

#include "base/error.h"
#include "compiler/codegen/llvm/translate.h"
#include "runtime/core/program.h"

namespace planish::codegen {
namespace {

using llvm::BasicBlock;
using llvm::Value;

class FunctionTranslator {
 public:
  explicit FunctionTranslator(llvm::Function* function)
      : function_(function), module_(*function->getParent()), ir_(module_.getContext()), exprs_(module_, ir_) {
    ir_.SetInsertPoint(new_block("entry"));
  }

  void translate_function(const loop::Function& source) {
    for (std::size_t i = 0; i < source.parameters.size(); ++i) {
      exprs_.variables[source.parameters[i].name] = {function_->getArg(i), source.parameters[i].type};
    }
    translate(source.body);
    ir_.CreateRet(ir_.getInt64(0));
  }

 private:
  BasicBlock* new_block(const std::string& name) { return BasicBlock::Create(ir_.getContext(), name, function_); }

  Value* stack_slot(llvm::Type* type) {
    BasicBlock& entry = function_->getEntryBlock();
    return llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(type);
  }

  void translate(const loop::Block& block) {
    for (const loop::Stmt& statement : block)
      std::visit([&](const auto& node) { this->translate(node); }, statement.node);
  }

  void translate(const loop::Let& let) {
    Value* value = exprs_.translate(let.value);
    if (let.is_mutable) {
      Value* slot = stack_slot(value->getType());
      ir_.CreateStore(value, slot);
      value = slot;
    }
    exprs_.variables[let.name] = {value, let.value.type(), let.is_mutable};
  }

  void translate(const loop::Assign& assign) {
    ir_.CreateStore(exprs_.translate(assign.value), exprs_.variables.at(assign.name).value);
  }

  void translate(const loop::Store& store) { exprs_.store(store); }

  void translate(const loop::Prefetch& prefetch) {
    constexpr int kFirstLevel = 3;
    constexpr int kSecondLevel = 2;
    ir_.CreateIntrinsic(llvm::Intrinsic::prefetch, {ir_.getPtrTy()},
                        {exprs_.translate(prefetch.address), ir_.getInt32(0),
                         ir_.getInt32(prefetch.into_l1 ? kFirstLevel : kSecondLevel), ir_.getInt32(1)});
  }

  void translate(const loop::Fence& fence) {
    std::vector<Value*> operands;
    std::vector<llvm::Type*> types;
    std::string constraints;
    for (const loop::PrimExpr& held : fence.held) {
      types.push_back(operands.emplace_back(exprs_.translate(held))->getType());
      constraints += llvm::Triple(module_.getTargetTriple()).isX86() ? "v," : "w,";
    }
    llvm::FunctionType* type = llvm::FunctionType::get(ir_.getVoidTy(), types, false);
    ir_.CreateCall(llvm::InlineAsm::get(type, "", constraints + "~{memory}", true), operands);
  }

  void translate(const loop::For& loop) {
    if (loop.binding == loop::Binding::threads) {
      translate_threaded(loop);
      return;
    }
    Value* begin = exprs_.translate(loop.begin);
    Value* end = exprs_.translate(loop.end);
    BasicBlock* before = ir_.GetInsertBlock();
    BasicBlock* body = new_block(loop.variable);
    BasicBlock* after = BasicBlock::Create(ir_.getContext(), "after");
    ir_.CreateCondBr(ir_.CreateICmpSLT(begin, end), body, after);
    ir_.SetInsertPoint(body);
    llvm::PHINode* index = ir_.CreatePHI(ir_.getInt64Ty(), 2, loop.variable);
    index->addIncoming(begin, before);
    exprs_.variables[loop.variable] = {index, {}};
    translate(loop.body);
    Value* next = ir_.CreateNSWAdd(index, ir_.getInt64(1));
    index->addIncoming(next, ir_.GetInsertBlock());
    ir_.CreateCondBr(ir_.CreateICmpNE(next, end), body, after);
    after->insertInto(function_);
    ir_.SetInsertPoint(after);
  }

  /// The body becomes a planish_task, which finds the variables that it uses in a closure on our stack.
  void translate_threaded(const loop::For& loop) {
    PLANISH_CHECK(loop.begin == 0);
    std::set<std::string> captured = loop::free_variables(loop.body);
    captured.erase(loop.variable);
    captured.erase(loop.worker);
    std::vector<llvm::Type*> fields;
    fields.reserve(captured.size());
    for (const std::string& name : captured) fields.push_back(exprs_.variables.at(name).value->getType());
    llvm::StructType* layout = llvm::StructType::get(ir_.getContext(), fields);
    Value* closure = stack_slot(layout);

    llvm::Type* pointer = ir_.getPtrTy();
    llvm::Type* integer = ir_.getInt64Ty();
    auto* task = llvm::Function::Create(llvm::FunctionType::get(ir_.getVoidTy(), {pointer, integer, integer}, false),
                                        llvm::Function::InternalLinkage, function_->getName() + ".task", module_);
    FunctionTranslator inner(task);
    unsigned field = 0;
    for (const std::string& name : captured) {
      const ExprTranslator::TranslatedVariable& outer = exprs_.variables.at(name);
      ir_.CreateStore(outer.value, ir_.CreateStructGEP(layout, closure, field));
      Value* slot = inner.ir_.CreateStructGEP(layout, task->getArg(0), field);
      inner.exprs_.variables[name] = {inner.ir_.CreateLoad(fields[field++], slot, name), outer.type};
    }
    inner.exprs_.variables[loop.variable] = {task->getArg(1), {}};
    inner.exprs_.variables[loop.worker] = {task->getArg(2), {}};
    inner.translate(loop.body);
    inner.ir_.CreateRetVoid();

    ir_.CreateCall(
        module_.getOrInsertFunction("planish_rt_parallel_for", ir_.getVoidTy(), pointer, pointer, pointer, integer),
        {exprs_.variables.at(loop::kSession).value, task, closure, exprs_.translate(loop.end)});
  }

  void translate(const loop::If& branch) {
    BasicBlock* then = new_block("then");
    BasicBlock* otherwise = BasicBlock::Create(ir_.getContext(), "else");
    BasicBlock* after = BasicBlock::Create(ir_.getContext(), "after");
    ir_.CreateCondBr(exprs_.translate(branch.condition), then, otherwise);
    ir_.SetInsertPoint(then);
    translate(branch.then);
    ir_.CreateBr(after);
    otherwise->insertInto(function_);
    ir_.SetInsertPoint(otherwise);
    translate(branch.otherwise);
    ir_.CreateBr(after);
    after->insertInto(function_);
    ir_.SetInsertPoint(after);
  }

  template <class OnGpu>
  static void translate(const OnGpu& /*statement*/) {
    throw InternalError("a GPU's statement is left in the host's code");
  }

  void translate(const loop::Return& exit) {
    ir_.CreateRet(exprs_.translate(exit.status));
    ir_.SetInsertPoint(new_block("unreachable"));
  }

  llvm::Function* function_;
  llvm::Module& module_;
  llvm::IRBuilder<> ir_;
  ExprTranslator exprs_;
};

llvm::Constant* translate_word(const loop::Word& word, llvm::Module& module, llvm::IRBuilder<>& ir) {
  if (const auto* number = std::get_if<std::int64_t>(&word)) {
    return llvm::ConstantExpr::getIntToPtr(ir.getInt64(*number), ir.getPtrTy());
  }
  if (const auto* text = std::get_if<loop::Text>(&word)) {
    llvm::GlobalVariable* copy = ir.CreateGlobalString(text->text, "text", 0, &module);
    if (text->is_code) copy->setAlignment(llvm::Align(16));
    return copy;
  }
  const std::string& name = std::get<loop::Reference>(word).name;
  if (llvm::Constant* defined = module.getNamedValue(name)) return defined;
  auto* outside = llvm::cast<llvm::GlobalValue>(module.getOrInsertGlobal(name, ir.getInt8Ty()));
  outside->setVisibility(llvm::GlobalValue::HiddenVisibility);
  return outside;
}

/// Adds the ELF note by which the runtime finds a system library. The note holds an offset rather than an address, so
/// that it needs no relocation.
void announce(llvm::Constant* table, llvm::Module& module, llvm::IRBuilder<>& ir) {
  using llvm::ConstantExpr;
  llvm::Type* word = ir.getInt32Ty();
  llvm::Constant* owner = llvm::ConstantDataArray::getString(ir.getContext(), PLANISH_NOTE_OWNER);
  auto* layout = llvm::StructType::get(word, word, word, owner->getType(), word);
  auto* note = llvm::cast<llvm::GlobalVariable>(module.getOrInsertGlobal("note", layout));
  const auto number = [&](llvm::Constant* address) { return ConstantExpr::getPtrToInt(address, ir.getInt64Ty()); };
  note->setInitializer(llvm::ConstantStruct::get(
      layout, ir.getInt32(sizeof PLANISH_NOTE_OWNER), ir.getInt32(4), ir.getInt32(kPlanishSystemLibraryNote), owner,
      ConstantExpr::getTrunc(ConstantExpr::getSub(number(table), number(note)), word)));
  note->setConstant(true);
  note->setLinkage(llvm::GlobalValue::InternalLinkage);
  note->setSection(".note.planish");
  note->setAlignment(llvm::Align(4));
}

}  // namespace

void translate(const loop::IrModule& source, ModulePart part, llvm::Module& module) {
  const auto functions = std::span(source.functions).subspan(part.first, part.end - part.first);
  llvm::IRBuilder<> ir(module.getContext());
  const ExprTranslator types(module, ir);
  for (const loop::Function& function : functions) {
    std::vector<llvm::Type*> parameters;
    parameters.reserve(function.parameters.size());
    for (const loop::Parameter& parameter : function.parameters) parameters.push_back(types.type_of(parameter.type));
    llvm::Function::Create(llvm::FunctionType::get(ir.getInt64Ty(), parameters, false), llvm::Function::InternalLinkage,
                           function.name, module);
  }
  const auto table_type = [&](const loop::Data& data) {
    return llvm::ArrayType::get(ir.getPtrTy(), data.words.size());
  };
  for (const loop::Data& data : source.data) module.getOrInsertGlobal(data.name, table_type(data));

  for (const loop::Function& function : functions) {
    FunctionTranslator(module.getFunction(function.name)).translate_function(function);
  }
  if (!part.is_last) return;
  for (const loop::Data& data : source.data) {
    std::vector<llvm::Constant*> words;
    words.reserve(data.words.size());
    for (const loop::Word& word : data.words) words.push_back(translate_word(word, module, ir));
    llvm::GlobalVariable* table = module.getNamedGlobal(data.name);
    table->setInitializer(llvm::ConstantArray::get(table_type(data), words));
    table->setConstant(true);
    table->setLinkage(llvm::GlobalValue::InternalLinkage);
  }

  auto* entry = llvm::Function::Create(llvm::FunctionType::get(ir.getPtrTy(), false), llvm::Function::ExternalLinkage,
                                       source.entry, module);
  ir.SetInsertPoint(BasicBlock::Create(module.getContext(), "entry", entry));
  ir.CreateRet(module.getNamedGlobal(source.entry_data));
  if (source.is_announced) announce(module.getNamedGlobal(source.entry_data), module, ir);
}

}  // namespace planish::codegen
