file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
file(GLOB_RECURSE headers CONFIGURE_DEPENDS *.h)

# For the compiler's own process, and for the sanitisers.
add_library(planish_runtime_core STATIC ${sources})
target_compile_options(planish_runtime_core PRIVATE -ffreestanding -fvisibility=hidden)
target_include_directories(planish_runtime_core PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(planish_runtime_core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

# For artifacts: one object an architecture, at its baseline, so that the CPU check runs on any CPU.
find_program(PLANISH_CLANG NAMES clang-19 clang REQUIRED DOC "Compiles the runtime for every target")
list(TRANSFORM sources REPLACE "(.+)" "#include \"\\1\"" OUTPUT_VARIABLE includes)
list(JOIN includes "\n" includes)
file(CONFIGURE OUTPUT runtime.c CONTENT "${includes}\n")
# A section for each function lets the linker leave out the drivers that a model does not use.
set(flags_x86_64 --target=x86_64-unknown-linux-gnu -ffunction-sections -fdata-sections)
set(flags_aarch64 --target=aarch64-unknown-linux-gnu -ffunction-sections -fdata-sections -mno-outline-atomics)
# Bitcode, as lld cannot join Mach-O objects. There int64_t is a long long, which the formats call a long.
set(flags_macos --target=arm64-apple-macos13 -emit-llvm -Wno-format)
foreach(system x86_64 aarch64 macos)
  add_custom_command(
    OUTPUT runtime_${system}.o
    COMMAND ${PLANISH_CLANG} -std=c11 -O2 -Wall -Wextra -Werror ${flags_${system}}
            -ffreestanding -nostdlibinc -fPIC -fvisibility=hidden -fno-stack-protector
            -I${PROJECT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/include -c runtime.c -o runtime_${system}.o
    DEPENDS ${sources} ${headers} ${PROJECT_SOURCE_DIR}/include/planish/abi.h ${CMAKE_CURRENT_BINARY_DIR}/runtime.c)
  planish_embed(planish_runtime_${system} ${CMAKE_CURRENT_BINARY_DIR}/runtime_${system}.o)
endforeach()
planish_embed(planish_abi_header ${PROJECT_SOURCE_DIR}/include/planish/abi.h)
