#include "compiler/codegen/object.h"

#include <llvm/Analysis/CFG.h>
#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Linker/Linker.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Object/ArchiveWriter.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>

#include <mutex>

#include "base/error.h"
#include "base/text.h"
#include "compiler/codegen/llvm/opaque_invariants.h"
#include "compiler/codegen/llvm/opaque_masks.h"
#include "compiler/codegen/llvm/translate.h"

extern "C" const char planish_runtime_macos_begin[], planish_runtime_macos_end[];

namespace planish::codegen {
namespace {

// The generators have already tiled, unrolled and vectorised. LICM would hoist an epilogue's loads over the inner loop
// and spill the accumulators, and O3 takes ten times as long to give the same instructions.
constexpr const char* kPipeline = "function(sroa,early-cse<memssa>,instcombine<no-verify-fixpoint>,simplifycfg)";

std::unique_ptr<llvm::TargetMachine> create_machine(const Target& target) {
  const Architecture architecture = target.platform.architecture;
  static std::once_flag initialised;
  std::call_once(initialised, [] {
    llvm::InitializeAllTargetInfos();
    llvm::InitializeAllTargets();
    llvm::InitializeAllTargetMCs();
    llvm::InitializeAllAsmPrinters();
  });
  const std::string name(target.platform.triple);
#if LLVM_VERSION_MAJOR >= 21
  const llvm::Triple triple(name);
#else
  const std::string& triple = name;
#endif
  std::string error;
  const llvm::Target* backend = llvm::TargetRegistry::lookupTarget(triple, error);
  if (!backend) throw UserError("this build of LLVM cannot generate code for {}: {}", name, error);
  return std::unique_ptr<llvm::TargetMachine>(backend->createTargetMachine(
      triple, architecture == Architecture::x86_64 ? "x86-64" : "generic", "", {}, llvm::Reloc::PIC_));
}

/// The CPU, among those of a library's `target`, that `function` is compiled for.
const Target& cpu_of(const llvm::Function& function, const Target& target) {
  const Target* own = &target;
  for (std::size_t i = 0; i < target.older.size(); ++i)
    own = function.getName().starts_with(prefix_of_older(i)) ? &target.older[i] : own;
  return *own;
}

void set_attributes(llvm::Function& function, const Target& target, bool portable) {
  function.setDoesNotThrow();
  function.setUWTableKind(llvm::UWTableKind::Default);
  if (target.platform.needs_frame_pointers) function.addFnAttr("frame-pointer", "non-leaf");
  if (portable) return;
  // LLVM would shorten the latency of a dot product of words by splitting it in two, which halves a tile's speed.
  const char* tuning = target.has("avx512vnni") || target.has("avxvnni") ? ",+fast-dpwssd" : "";
  function.addFnAttr("target-features", "+" + join(target.features, ",+") + tuning);
  function.addFnAttr("tune-cpu", target.tune_cpu == "native" ? llvm::sys::getHostCPUName() : target.tune_cpu);
  // Without this, Intel's scheduling models split each 512-bit vector in two.
  function.addFnAttr("min-legal-vector-width", std::to_string(8 * target.vector_bytes));
}

void optimize(llvm::Module& module, llvm::TargetMachine& machine, const char* pipeline) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager call_graph;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(call_graph);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, call_graph, modules);
  llvm::ModulePassManager passes;
  if (llvm::Error error = builder.parsePassPipeline(passes, pipeline)) {
    throw InternalError("LLVM refused the pass pipeline: {}", llvm::toString(std::move(error)));
  }
  passes.run(module, modules);
}

void make_whole(llvm::Module& module, const std::string& entry, const std::vector<Constant>& constants) {
  for (const Constant& constant : constants) {
    llvm::Constant* bytes = llvm::ConstantDataArray::getRaw(constant.bytes, constant.bytes.size(),
                                                            llvm::Type::getInt8Ty(module.getContext()));
    auto* defined =
        llvm::cast<llvm::GlobalVariable>(module.getOrInsertGlobal("data." + constant.symbol, bytes->getType()));
    defined->setInitializer(bytes);
    defined->setConstant(true);
    defined->setAlignment(llvm::Align(constant.alignment));
    module.getNamedGlobal(constant.symbol)->replaceAllUsesWith(defined);
  }
  const llvm::StringRef bitcode(planish_runtime_macos_begin, planish_runtime_macos_end - planish_runtime_macos_begin);
  auto runtime = llvm::parseBitcodeFile({bitcode, "runtime"}, module.getContext());
  if (!runtime) throw InternalError("cannot read the runtime's bitcode: {}", llvm::toString(runtime.takeError()));
  PLANISH_CHECK(!llvm::Linker::linkModules(module, std::move(*runtime)));
  for (llvm::GlobalValue& symbol : module.global_values()) {
    if (symbol.isDeclaration() || !symbol.hasExternalLinkage() || symbol.getName() == entry) continue;
    symbol.setVisibility(llvm::GlobalValue::DefaultVisibility);
    symbol.setLinkage(llvm::GlobalValue::InternalLinkage);
  }
}

/// Lets the parts of a module link to each other. The names end in the entry's, so that the objects of several models
/// can be in one program.
void share_symbols(const loop::IrModule& source, llvm::Module& module) {
  const auto share = [&](const std::string& name) {
    llvm::GlobalValue* symbol = module.getNamedValue(name);
    if (!symbol) return;
    if (symbol->isDeclaration() && symbol->use_empty()) {
      symbol->eraseFromParent();
      return;
    }
    symbol->setLinkage(llvm::GlobalValue::ExternalLinkage);
    symbol->setVisibility(llvm::GlobalValue::HiddenVisibility);
    symbol->setName(name + "." + source.entry);
  };
  for (const loop::Function& function : source.functions) share(function.name);
  for (const loop::Data& data : source.data) share(data.name);
}

/// Returns whether the function only prepares and makes calls, with no loop and no vector. LLVM's quick code generator
/// takes half the time for such a function.
bool is_glue(const llvm::Function& function) {
  llvm::SmallVector<std::pair<const llvm::BasicBlock*, const llvm::BasicBlock*>> back_edges;
  llvm::FindFunctionBackedges(function, back_edges);
  const auto makes_call = [](const llvm::Instruction& instruction) {
    return llvm::isa<llvm::CallInst>(instruction) && !llvm::isa<llvm::IntrinsicInst>(instruction);
  };
  const auto has_vector = [](const llvm::Instruction& instruction) { return instruction.getType()->isVectorTy(); };
  return back_edges.empty() && llvm::any_of(llvm::instructions(function), makes_call) &&
         llvm::none_of(llvm::instructions(function), has_vector);
}

ModulePart whole_module(const loop::IrModule& source) { return {0, source.functions.size(), true}; }

std::string emit_with(const loop::IrModule& source, ModulePart part, const Target& target, OutputFormat format,
                      const std::set<std::string>& portable, const std::vector<Constant>* constants) {
  const std::unique_ptr<llvm::TargetMachine> machine = create_machine(target);
  llvm::LLVMContext context;
  context.setDiscardValueNames(format == OutputFormat::object);
  llvm::Module module("planish", context);
#if LLVM_VERSION_MAJOR >= 21
  module.setTargetTriple(machine->getTargetTriple());
#else
  module.setTargetTriple(machine->getTargetTriple().str());
#endif
  module.setDataLayout(machine->createDataLayout());
  translate(source, part, module);
  for (llvm::Function& function : module) {
    const std::string name = function.getName().str();
    if (function.isDeclaration()) continue;
    set_attributes(function, cpu_of(function, target), name == source.entry || portable.contains(name));
  }
  if (!part.is_whole()) share_symbols(source, module);

  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  if (llvm::verifyModule(module, &stream)) throw InternalError("invalid LLVM IR: {}", std::string(bytes));
  optimize(module, *machine, kPipeline);
  for (llvm::Function& function : module) {
    if (function.isDeclaration()) continue;
    make_wide_masks_opaque(function, cpu_of(function, target));
    make_invariants_opaque(function);
    // A model that needs several parts has much glue, and runs so long that slower glue costs it nothing measurable.
    if (!part.is_whole() && is_glue(function)) {
      function.addFnAttr(llvm::Attribute::NoInline);
      function.addFnAttr(llvm::Attribute::OptimizeNone);
    }
  }
  if (constants) {
    make_whole(module, source.entry, *constants);
    optimize(module, *machine, "globaldce");
  }
  if (format == OutputFormat::llvm_ir) {
    module.print(stream, nullptr);
  } else {
    llvm::legacy::PassManager passes;
    const auto type =
        format == OutputFormat::object ? llvm::CodeGenFileType::ObjectFile : llvm::CodeGenFileType::AssemblyFile;
    PLANISH_CHECK(!machine->addPassesToEmitFile(passes, stream, nullptr, type));
    passes.run(module);
  }
  return std::string(bytes);
}

}  // namespace

std::string emit(const loop::IrModule& source, const Target& target, OutputFormat format,
                 const std::set<std::string>& portable) {
  return emit_with(source, whole_module(source), target, format, portable, nullptr);
}

std::string emit_part(const loop::IrModule& source, ModulePart part, const Target& target,
                      const std::set<std::string>& portable) {
  return emit_with(source, part, target, OutputFormat::object, portable, nullptr);
}

std::string emit_whole_object(const loop::IrModule& source, const Target& target,
                              const std::vector<Constant>& constants) {
  return emit_with(source, whole_module(source), target, OutputFormat::object, {}, &constants);
}

std::string make_macos_archive(std::string_view object) {
  const llvm::NewArchiveMember member(llvm::MemoryBufferRef(object, "model.o"));
  auto archive = llvm::writeArchiveToBuffer(member, llvm::SymtabWritingMode::NormalSymtab,
                                            llvm::object::Archive::K_DARWIN, true, false);
  if (!archive) throw InternalError("cannot make the archive: {}", llvm::toString(archive.takeError()));
  return (*archive)->getBuffer().str();
}

}  // namespace planish::codegen
