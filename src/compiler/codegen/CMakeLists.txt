find_package(LLVM REQUIRED CONFIG HINTS /usr/lib/llvm-19/lib/cmake/llvm)
if(LLVM_VERSION_MAJOR LESS 19)
  message(FATAL_ERROR "Planish needs LLVM 19 or newer; found ${LLVM_PACKAGE_VERSION}")
endif()
find_package(LLD REQUIRED CONFIG HINTS ${LLVM_LIBRARY_DIR}/cmake/lld)

planish_library(codegen
  PUBLIC planish_ir planish_target
  PRIVATE planish_runtime_x86_64 planish_runtime_aarch64 planish_runtime_macos ${CMAKE_DL_LIBS})
if(NOT SKBUILD)
  target_link_libraries(planish_codegen PRIVATE lldELF lldCommon LLVM)
endif()
target_include_directories(planish_codegen SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
