#include "codegen/object.h"

#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>

#include <mutex>

#include "base/error.h"
#include "base/text.h"
#include "codegen/llvm/translate.h"

namespace planish::codegen {
namespace {

// The generators have already tiled, unrolled and vectorised. LICM would hoist an epilogue's loads over the inner loop
// and spill the tile, and O3 takes ten times as long for the same instructions.
constexpr const char* kPipeline = "function(sroa,early-cse<memssa>,instcombine<no-verify-fixpoint>,simplifycfg)";

std::unique_ptr<llvm::TargetMachine> create_machine(Architecture architecture) {
  static std::once_flag initialised;
  std::call_once(initialised, [] {
    llvm::InitializeAllTargetInfos();
    llvm::InitializeAllTargets();
    llvm::InitializeAllTargetMCs();
    llvm::InitializeAllAsmPrinters();
  });
  const std::string name = fmt::format("{}-unknown-linux-gnu", name_of(architecture));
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

void set_attributes(llvm::Function& function, const Target& target, bool portable) {
  function.setDoesNotThrow();
  function.setUWTableKind(llvm::UWTableKind::Default);
  if (portable) return;
  function.addFnAttr("target-features", "+" + join(target.features, ",+"));
  function.addFnAttr("tune-cpu", target.tune_cpu == "native" ? llvm::sys::getHostCPUName() : target.tune_cpu);
  // Without this, Intel's scheduling models split each 512-bit vector in two.
  function.addFnAttr("min-legal-vector-width", std::to_string(8 * target.vector_bytes));
}

void optimize(llvm::Module& module, llvm::TargetMachine& machine) {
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
  if (llvm::Error error = builder.parsePassPipeline(passes, kPipeline)) {
    throw InternalError("LLVM refused the pass pipeline: {}", llvm::toString(std::move(error)));
  }
  passes.run(module, modules);
}

}  // namespace

std::string emit(const loop::Module& source, const Target& target, Format format,
                 const std::set<std::string>& portable) {
  const std::unique_ptr<llvm::TargetMachine> machine = create_machine(target.architecture);
  llvm::LLVMContext context;
  context.setDiscardValueNames(format == Format::object);
  llvm::Module module("planish", context);
#if LLVM_VERSION_MAJOR >= 21
  module.setTargetTriple(machine->getTargetTriple());
#else
  module.setTargetTriple(machine->getTargetTriple().str());
#endif
  module.setDataLayout(machine->createDataLayout());
  translate(source, module);
  for (llvm::Function& function : module) {
    const std::string name = function.getName().str();
    if (!function.isDeclaration()) set_attributes(function, target, name == source.entry || portable.contains(name));
  }

  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  if (llvm::verifyModule(module, &stream)) throw InternalError("invalid LLVM IR: {}", std::string(bytes));
  optimize(module, *machine);
  if (format == Format::llvm_ir) {
    module.print(stream, nullptr);
  } else {
    llvm::legacy::PassManager passes;
    const auto type =
        format == Format::object ? llvm::CodeGenFileType::ObjectFile : llvm::CodeGenFileType::AssemblyFile;
    PLANISH_CHECK(!machine->addPassesToEmitFile(passes, stream, nullptr, type));
    passes.run(module);
  }
  return std::string(bytes);
}

}  // namespace planish::codegen
