planish_library(compiler
  PUBLIC planish_kernels planish_loader
  PRIVATE planish_codegen planish_abi_header Threads::Threads)
target_compile_definitions(planish_compiler PRIVATE PLANISH_VERSION="${PROJECT_VERSION}")
