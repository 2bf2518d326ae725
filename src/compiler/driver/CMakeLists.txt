planish_library(driver
  PUBLIC planish_kernels planish_run
  PRIVATE planish_codegen planish_abi_header Threads::Threads)
target_compile_definitions(planish_driver PRIVATE PLANISH_VERSION="${PROJECT_VERSION}")
