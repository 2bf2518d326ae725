# What a wheel holds beside the Python packages: the command, and an LLVM of its own.
#
# Debian's libLLVM would bring every target, Z3 and ICU, and needs a newer glibc than all else. So libplanish_llvm is
# linked from the archives, with only what codegen reaches. The command and libplanish share it.
find_package(LLVM REQUIRED CONFIG)
find_package(ZLIB REQUIRED)
find_library(ZSTD zstd REQUIRED)

# lld starts every target that LLVM was built with.
set(absent_targets "")
foreach(target ${LLVM_TARGETS_TO_BUILD})
  if(NOT target MATCHES "^(AArch64|X86)$")
    foreach(part Target TargetInfo TargetMC AsmParser AsmPrinter)
      string(APPEND absent_targets "void LLVMInitialize${target}${part}(void) {}\n")
    endforeach()
  endif()
endforeach()
file(CONFIGURE OUTPUT absent_targets.c CONTENT "${absent_targets}")

set(exports ${PROJECT_BINARY_DIR}/llvm_exports.ld)
add_custom_command(OUTPUT ${exports} DEPENDS planish_codegen cmake/LlvmExports.cmake
  COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DUSER=$<TARGET_FILE:planish_codegen> -DSCRIPT=${exports}
    -P ${PROJECT_SOURCE_DIR}/cmake/LlvmExports.cmake)

add_library(planish_llvm SHARED cmake/llvm_substitutes.cpp ${PROJECT_BINARY_DIR}/absent_targets.c ${exports})
target_include_directories(planish_llvm SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
file(GLOB archives ${LLVM_LIBRARY_DIR}/libLLVM*.a)
target_link_libraries(planish_llvm PRIVATE
  ${LLVM_LIBRARY_DIR}/liblldELF.a ${LLVM_LIBRARY_DIR}/liblldCommon.a ${archives} ZLIB::ZLIB ${ZSTD})
target_link_options(planish_llvm PRIVATE ${exports} -Wl,--gc-sections,-Bsymbolic-functions,-z,defs)
set_target_properties(planish_llvm PROPERTIES LINK_DEPENDS ${exports})
# Not to codegen itself, which it is made from.
target_link_libraries(planish_driver PRIVATE planish_llvm)

set_target_properties(planish PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
install(TARGETS planish planish_llvm RUNTIME DESTINATION planish/bin LIBRARY DESTINATION planish/lib)
install(FILES python/planish_command.py DESTINATION .)

# The terms of the code that is built in, or that `make wheel` adds.
foreach(package llvm-19 libcli11-dev libedit-dev libfmt-dev libhwy-dev libmd-dev libpcre2-dev libprotozero-dev
                libstb-dev libturbojpeg0-dev libutf8proc-dev libvalijson-dev libzstd-dev nlohmann-json3-dev)
  file(REAL_PATH /usr/share/doc/${package}/copyright terms)
  install(FILES ${terms} DESTINATION ${SKBUILD_METADATA_DIR}/licenses RENAME ${package}.txt OPTIONAL)
endforeach()
