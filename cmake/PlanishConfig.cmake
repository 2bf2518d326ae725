# What find_package(Planish) reads. Paths are relative to this file, so an installation can be moved.
if(TARGET Planish::command)
  return()
endif()
get_filename_component(_planish_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_executable(Planish::command IMPORTED)
set_target_properties(Planish::command PROPERTIES IMPORTED_LOCATION "${_planish_prefix}/bin/planish")

function(_planish_import name file)
  add_library(Planish::${name} SHARED IMPORTED)
  set_target_properties(Planish::${name} PROPERTIES
    IMPORTED_LOCATION "${_planish_prefix}/lib/lib${file}.so"
    INTERFACE_INCLUDE_DIRECTORIES "${_planish_prefix}/include"
    INTERFACE_LINK_LIBRARIES "${ARGN}")
  if(CMAKE_CXX_COMPILER_LOADED)
    set_target_properties(Planish::${name} PROPERTIES INTERFACE_COMPILE_FEATURES cxx_std_20)
  endif()
endfunction()
_planish_import(runtime planish_runtime)
_planish_import(tensors planish_tensors)
_planish_import(text planish_text)
_planish_import(tosa planish_tosa)
_planish_import(planish planish Planish::runtime Planish::text)
unset(_planish_prefix)

# planish_add_model(target model [NAME name] [OPTIONS argument...] [DEPENDS file...])
#
# Compiles `model` during the build, and gives `target` its code and the header NAME.h. If there is no such target yet,
# it becomes a static library. NAME is by default that library's name, or else the model's file name without its ending.
function(planish_add_model target model)
  cmake_parse_arguments(PARSE_ARGV 2 given "" NAME "OPTIONS;DEPENDS")
  if(given_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "planish_add_model: unexpected ${given_UNPARSED_ARGUMENTS}; put flags after OPTIONS")
  endif()
  string(REGEX REPLACE "^(hf|zoo):" "" name "${model}")
  if(name STREQUAL model)
    get_filename_component(model "${model}" ABSOLUTE)
    list(APPEND given_DEPENDS "${model}")
  endif()
  get_filename_component(name "${name}" NAME_WE)
  set(scope PRIVATE)
  if(NOT TARGET ${target})
    add_library(${target} STATIC)
    set_target_properties(${target} PROPERTIES LINKER_LANGUAGE C)
    if(CMAKE_CXX_COMPILER_LOADED AND NOT CMAKE_C_COMPILER_LOADED)
      set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX)
    endif()
    set(name ${target})
    set(scope PUBLIC)
  endif()
  if(DEFINED given_NAME)
    set(name "${given_NAME}")
  endif()
  string(MAKE_C_IDENTIFIER "${name}" name)

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/planish/${target}")
  file(MAKE_DIRECTORY "${folder}")
  add_custom_command(OUTPUT "${folder}/${name}.o" "${folder}/${name}.h"
    COMMAND Planish::command compile "${model}" -o "${folder}/${name}.o" --name ${name} ${given_OPTIONS}
    DEPENDS $<TARGET_FILE:Planish::command> ${given_DEPENDS}
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Compiling the model ${name}" VERBATIM)
  target_sources(${target} PRIVATE "${folder}/${name}.o" "${folder}/${name}.h")
  target_include_directories(${target} ${scope} "${folder}")
  target_link_libraries(${target} PRIVATE m)
endfunction()
