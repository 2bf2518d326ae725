# Precompiled headers. Every file gets other projects' headers, which precompiled.h lists. A file gets one of ours as
# well only if it includes that header anyway, so that a missing include is still an error.

# Our headers that many files of a kind of target include. A file gets the first that it reaches.
set(precompiled_library_headers
  import/onnx/call.h import/models/family.h compiler/kernels/evaluator.h compiler/kernels/program.h ir/graph/ops.h
  ir/graph/op.h ir/graph/graph.h io/tensors/lazy_tensor.h base/tensor.h)
set(precompiled_objects_headers api/array/node.h ir/graph/ops.h base/tensor.h)
set(precompiled_program_headers ir/graph/graph.h)
set(precompiled_test_headers support/guarded_run.h support/random_graph.h)
set(precompiled_roots ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/tests)

# Sets the options of a kind of target. Clang accepts a precompiled header only under the options that made it, so each
# kind has its own.
function(planish_set_kind target kind)
  target_link_libraries(${target} PRIVATE fmt::fmt nlohmann_json::nlohmann_json)
  if(kind STREQUAL objects)
    set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  elseif(kind MATCHES "program|test")
    # CMake would choose -fPIC for the libraries of these kinds.
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
    target_compile_options(${target} PRIVATE -fPIE)
  endif()
  if(kind STREQUAL test)
    # Optimising GoogleTest's macros costs more time than it saves.
    target_compile_options(${target} PRIVATE -O0)
  endif()
endfunction()

file(CONFIGURE OUTPUT precompiled/empty.cpp CONTENT "")
foreach(kind library objects program test)
  add_library(precompiled_${kind} OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/precompiled/empty.cpp)
  planish_set_kind(precompiled_${kind} ${kind})
  target_precompile_headers(precompiled_${kind} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/precompiled.h)
  foreach(header ${precompiled_${kind}_headers})
    # CMake allows a target one precompiled header, so each of ours is an object library whose "object" is that header.
    string(MAKE_C_IDENTIFIER precompiled_${kind}_${header} target)
    file(CONFIGURE OUTPUT precompiled/${target}.cpp CONTENT "#include \"${header}\"\n")
    add_library(${target} OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/precompiled/${target}.cpp)
    planish_set_kind(${target} ${kind})
    target_include_directories(${target} PRIVATE ${precompiled_roots})
    target_compile_options(${target} PRIVATE "SHELL:-x c++-header -Xclang -emit-pch" -fpch-instantiate-templates)
    target_precompile_headers(${target} REUSE_FROM precompiled_${kind})
    # The result holds absolute paths of our headers, so a cache must not hand it to another checkout.
    set_target_properties(${target} PROPERTIES CXX_COMPILER_LAUNCHER "" EXPORT_COMPILE_COMMANDS OFF)
  endforeach()
endforeach()

# Lists our headers that a file includes, directly or through others.
function(planish_included_headers file result)
  get_property(is_known GLOBAL PROPERTY included_by_${file} SET)
  if(NOT is_known)
    set(headers "")
    file(STRINGS ${file} names REGEX "^#include \"")
    list(TRANSFORM names REPLACE "^#include \"([^\"]+)\".*" "\\1")
    foreach(name ${names})
      foreach(root ${precompiled_roots})
        if(EXISTS ${root}/${name})
          planish_included_headers(${root}/${name} theirs)
          list(APPEND headers ${name} ${theirs})
        endif()
      endforeach()
    endforeach()
    list(REMOVE_DUPLICATES headers)
    set_property(GLOBAL PROPERTY included_by_${file} "${headers}")
  endif()
  get_property(headers GLOBAL PROPERTY included_by_${file})
  set(${result} ${headers} PARENT_SCOPE)
endfunction()

# Gives a target the options of its kind, and each of its sources the best precompiled header.
function(planish_compile_as target kind)
  planish_set_kind(${target} ${kind})
  target_precompile_headers(${target} REUSE_FROM precompiled_${kind})
  if(PLANISH_JOIN OR CMAKE_DISABLE_PRECOMPILE_HEADERS OR NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    return()
  endif()
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    cmake_path(ABSOLUTE_PATH source)
    planish_included_headers(${source} included)
    foreach(header ${precompiled_${kind}_headers})
      if(header IN_LIST included)
        string(MAKE_C_IDENTIFIER precompiled_${kind}_${header} maker)
        set(file ${PROJECT_BINARY_DIR}/CMakeFiles/${maker}.dir/precompiled/${maker}.cpp.o)
        add_dependencies(${target} ${maker})
        set_source_files_properties(${source} PROPERTIES
          SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS "-Xclang;-include-pch;-Xclang;${file}" OBJECT_DEPENDS ${file})
        break()
      endif()
    endforeach()
  endforeach()
endfunction()
