cmake_minimum_required(VERSION 3.25)
project(Planish VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

option(PLANISH_TESTS "Build the tests" ON)
option(PLANISH_JOIN "Compile each folder as one unit" OFF)
set(PLANISH_PYTHON "" CACHE FILEPATH "A Python that has nanobind, to build the packages for")
set(PLANISH_PREFIX "" CACHE STRING "Where lib/ and include/ are installed, under the prefix and with a final slash")
set(PLANISH_SANITIZE "" CACHE STRING "Sanitisers to build with, as -fsanitize takes them")

# Contraction would make the reference interpreter and the quantisers depend on the host's instructions.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off)
# This lets the small libraries link only the functions that they call.
add_compile_options(-ffunction-sections -fdata-sections)
# ccache can reuse what was compiled with a precompiled header only if that holds no time.
add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,Clang>:SHELL:-Xclang -fno-pch-timestamp>")
# The cache of compiled code tells one build of the compiler from another by this.
add_link_options(-Wl,--build-id=sha1)
if(PLANISH_SANITIZE)
  add_compile_options(-fsanitize=${PLANISH_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${PLANISH_SANITIZE})
endif()

find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)
include(cmake/Embed.cmake)
include(cmake/PlanishLibrary.cmake)

# In dependency order: a folder may use only those before it.
add_subdirectory(runtime)
foreach(folder base target io text tosa ir import run run/module loader tasks compiler/passes compiler/kernels
               compiler/codegen compiler/driver verify api cli)
  add_subdirectory(src/${folder})
endforeach()

# Under ASan, optimising costs more time than the tests gain from it, except in the loops of these two folders.
if(PLANISH_SANITIZE MATCHES "address")
  foreach(target planish_base planish_ir)
    target_compile_options(${target} PRIVATE -O1)
    set_target_properties(${target} PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
  endforeach()
endif()

install(DIRECTORY include/planish DESTINATION ${PLANISH_PREFIX}include)

if(SKBUILD)
  set(PLANISH_PYTHON ${Python_EXECUTABLE})
  include(cmake/Wheel.cmake)
else()
  include(cmake/Packaging.cmake)
endif()
if(PLANISH_PYTHON)
  add_subdirectory(python)
endif()
if(PLANISH_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(fuzz)
  add_subdirectory(bench)
endif()
