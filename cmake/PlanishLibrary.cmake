# Compiles each folder of a target as one unit, which is four times as fast as a file at a time. So private names must
# differ within a folder. -DPLANISH_JOIN=OFF builds each file alone.
function(planish_join_folders target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${PLANISH_JOIN} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# Makes the static library planish_NAME from every source file under the current folder.
# Further arguments go to target_link_libraries.
function(planish_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(planish_${name} STATIC ${sources})
  target_include_directories(planish_${name} PUBLIC
    ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR})
  target_link_libraries(planish_${name} ${ARGN})
  planish_join_folders(planish_${name})
endfunction()

# The same for a folder that implements headers of include/planish/, as objects for planish_public_library.
function(planish_objects name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(planish_${name} OBJECT ${sources})
  set_target_properties(planish_${name} PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_link_libraries(planish_${name} PRIVATE ${ARGN})
  planish_join_folders(planish_${name})
endfunction()

# Fills a shared library with such objects. It exports only what the public headers declare.
function(planish_public_library target)
  target_link_libraries(${target} PRIVATE ${ARGN})
  target_include_directories(${target} INTERFACE ${PROJECT_SOURCE_DIR}/include)
  target_link_options(${target} PRIVATE -Wl,--exclude-libs,ALL -Wl,--gc-sections)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN")
  install(TARGETS ${target} LIBRARY DESTINATION ${PLANISH_PREFIX}lib)
endfunction()

# Makes the GoogleTest program NAME_test from tests/NAME/, linked with the further arguments.
function(planish_test name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/${name}/*.cpp)
  add_executable(${name}_test ${sources})
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  # Optimising GoogleTest's macros costs more time than it saves.
  target_compile_options(${name}_test PRIVATE -O0)
  target_link_libraries(${name}_test PRIVATE GTest::gtest_main ${ARGN})
  planish_join_folders(${name}_test)
  add_dependencies(tests ${name}_test)
  # The kernels' tests take longer than all the others together, so they are shared between two cores.
  if(name STREQUAL kernels)
    foreach(shard 0 1)
      add_test(NAME ${name}.${shard} COMMAND ${name}_test)
      set_tests_properties(${name}.${shard} PROPERTIES ENVIRONMENT "GTEST_TOTAL_SHARDS=2;GTEST_SHARD_INDEX=${shard}")
    endforeach()
  else()
    add_test(NAME ${name} COMMAND ${name}_test)
  endif()
endfunction()
