file(GLOB sources CONFIGURE_DEPENDS *.c)
file(GLOB headers CONFIGURE_DEPENDS *.h ${PROJECT_SOURCE_DIR}/include/planish/abi.h)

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
set(flags_aarch64 -mno-outline-atomics)
foreach(arch x86_64 aarch64)
  add_custom_command(
    OUTPUT runtime_${arch}.o
    COMMAND ${PLANISH_CLANG} --target=${arch}-unknown-linux-gnu ${flags_${arch}} -std=c11 -O2 -Wall -Wextra -Werror
            -ffreestanding -nostdlibinc -fPIC -fvisibility=hidden -fno-stack-protector
            -I${PROJECT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/include -c runtime.c -o runtime_${arch}.o
    DEPENDS ${sources} ${headers} ${CMAKE_CURRENT_BINARY_DIR}/runtime.c)
  planish_embed(planish_runtime_${arch} ${CMAKE_CURRENT_BINARY_DIR}/runtime_${arch}.o)
endforeach()
planish_embed(planish_abi_header ${PROJECT_SOURCE_DIR}/include/planish/abi.h)
