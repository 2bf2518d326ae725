include(${CMAKE_CURRENT_LIST_DIR}/Precompiled.cmake)

# With PLANISH_JOIN, each folder of a target is one unit. The sanitisers' builds use that to save time.
function(planish_group_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${PLANISH_JOIN} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# Lists the source files under the current folder, less those of subfolders that make a target of their own.
function(planish_sources result)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  file(GLOB own_targets */CMakeLists.txt)
  foreach(list ${own_targets})
    cmake_path(GET list PARENT_PATH folder)
    file(GLOB_RECURSE theirs ${folder}/*.cpp)
    list(REMOVE_ITEM sources ${theirs})
  endforeach()
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

# Makes the static library planish_NAME from the current folder. Further arguments go to target_link_libraries.
function(planish_library name)
  planish_sources(sources)
  add_library(planish_${name} STATIC ${sources})
  target_include_directories(planish_${name} PUBLIC
    ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR})
  target_link_libraries(planish_${name} ${ARGN})
  planish_compile_as(planish_${name} library)
  planish_group_by_folder(planish_${name})
endfunction()

# The same for a folder that implements headers of include/planish/, as objects for planish_public_library.
function(planish_objects name)
  planish_sources(sources)
  add_library(planish_${name} OBJECT ${sources})
  target_link_libraries(planish_${name} PRIVATE ${ARGN})
  planish_compile_as(planish_${name} objects)
  planish_group_by_folder(planish_${name})
endfunction()

# Fills a shared library with such objects. It exports only what the public headers declare.
function(planish_public_library target)
  target_link_libraries(${target} PRIVATE ${ARGN})
  target_include_directories(${target} INTERFACE ${PROJECT_SOURCE_DIR}/include)
  target_link_options(${target} PRIVATE -Wl,--exclude-libs,ALL -Wl,--gc-sections)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN")
  install(TARGETS ${target} LIBRARY DESTINATION ${PLANISH_PREFIX}lib)
endfunction()

# Sets up a program or a static library of tests' code.
function(planish_test_code target)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  planish_compile_as(${target} test)
  planish_group_by_folder(${target})
endfunction()

# Makes a GoogleTest program from tests/FOLDER/, linked with the further arguments. That of compiler/passes is
# passes_test.
function(planish_test folder)
  cmake_path(GET folder FILENAME name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/${folder}/*.cpp)
  add_executable(${name}_test ${sources})
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(${name}_test PRIVATE GTest::gtest_main ${ARGN})
  planish_test_code(${name}_test)
  add_dependencies(tests ${name}_test)
  # Each of these takes longer than all the rest together, so it is shared between two cores.
  if(name STREQUAL kernels OR name STREQUAL gpu)
    foreach(shard 0 1)
      add_test(NAME ${name}.${shard} COMMAND ${name}_test)
      set_tests_properties(${name}.${shard} PROPERTIES ENVIRONMENT "GTEST_TOTAL_SHARDS=2;GTEST_SHARD_INDEX=${shard}")
    endforeach()
  else()
    add_test(NAME ${name} COMMAND ${name}_test)
  endif()
endfunction()
