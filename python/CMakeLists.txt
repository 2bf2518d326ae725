# Each package is one extension module, named __init__, beside the stubs that are generated from it.
set(Python_EXECUTABLE ${PLANISH_PYTHON})
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${PLANISH_PYTHON} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

function(planish_python_package name library)
  nanobind_add_module(python_${name} NB_SUPPRESS_WARNINGS ${ARGN})
  planish_group_by_folder(python_${name})
  set_target_properties(python_${name} PROPERTIES
    OUTPUT_NAME __init__ LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${name}
    INSTALL_RPATH "$ORIGIN/../planish/lib")
  target_include_directories(python_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(python_${name} PRIVATE ${library} Python::NumPy)
  if(SKBUILD)
    install(TARGETS python_${name} LIBRARY DESTINATION ${name})
    install(DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${name} DESTINATION . PATTERN *.so EXCLUDE)
  endif()
endfunction()

planish_python_package(planish_runtime planish_runtime runtime.cpp devices.cpp tensors.cpp)
planish_python_package(planish planish_shared
  planish.cpp array.cpp functions.cpp io.cpp language.cpp models.cpp operands.cpp session.cpp te.cpp tensors.cpp
  layers.cpp tensor_reader.cpp numerics.cpp profile.cpp tosa.cpp)
target_link_libraries(python_planish PRIVATE planish_tosa_shared)
if(NOT PLANISH_JOIN)
  target_precompile_headers(python_planish PRIVATE <nanobind/nanobind.h> <nanobind/ndarray.h>
    <algorithm> <filesystem> <functional> <map> <memory> <optional> <span> <string> <variant> <vector>)
endif()
foreach(module onnx_backend ray)
  configure_file(${module}.py planish/${module}.py COPYONLY)
endforeach()
target_compile_options(nanobind-static PRIVATE -w)
set_target_properties(nanobind-static PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

# Without INCLUDE_PRIVATE, bool_ would be left out.
nanobind_add_stub(stubs_planish_runtime MODULE planish_runtime INCLUDE_PRIVATE
  OUTPUT planish_runtime/__init__.pyi MARKER_FILE planish_runtime/py.typed
  PYTHON_PATH ${CMAKE_CURRENT_BINARY_DIR} DEPENDS python_planish_runtime)
nanobind_add_stub(stubs_planish MODULE planish RECURSIVE INCLUDE_PRIVATE OUTPUT_PATH ${CMAKE_CURRENT_BINARY_DIR}
  OUTPUT planish/__init__.pyi MARKER_FILE planish/py.typed PATTERN_FILE ${CMAKE_CURRENT_SOURCE_DIR}/stubs.txt
  PYTHON_PATH ${CMAKE_CURRENT_BINARY_DIR} DEPENDS python_planish python_planish_runtime)
add_custom_target(packages DEPENDS stubs_planish stubs_planish_runtime)
