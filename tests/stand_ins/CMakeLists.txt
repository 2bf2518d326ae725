# Stand-ins for the drivers and libraries that CI has no hardware for. Each has the real one's name as its soname, so
# preloading puts it in place.
file(GLOB wheels ${PROJECT_SOURCE_DIR}/.venv/cuda/lib/python*/site-packages/nvidia/*)
set(kits ${wheels} /usr/local/cuda)
find_path(PLANISH_CUDA_HEADERS cublas_v2.h HINTS ${kits} PATH_SUFFIXES include NO_DEFAULT_PATH NO_CACHE)
find_path(PLANISH_CUDNN_HEADERS cudnn.h HINTS ${kits} PATH_SUFFIXES include NO_DEFAULT_PATH NO_CACHE)
find_file(PLANISH_NVRTC libnvrtc.so.13 HINTS ${kits} PATH_SUFFIXES lib lib64 NO_DEFAULT_PATH NO_CACHE)
find_program(PLANISH_NVDISASM nvdisasm HINTS ${kits} PATH_SUFFIXES bin NO_DEFAULT_PATH NO_CACHE)
file(CONFIGURE OUTPUT tools.txt CONTENT "${PLANISH_NVRTC}\n${PLANISH_NVDISASM}\n")
set(PLANISH_NVRTC ${PLANISH_NVRTC} PARENT_SCOPE)
set(PLANISH_NVDISASM ${PLANISH_NVDISASM} PARENT_SCOPE)
add_custom_target(stand_ins ALL)
add_dependencies(tests stand_ins)
# A sanitiser's runtime cannot be loaded into the programs that they serve.
if(NOT PLANISH_CUDA_HEADERS OR NOT PLANISH_CUDNN_HEADERS OR PLANISH_SANITIZE)
  return()
endif()

function(stand_in name soname)
  add_library(stand_in_${name} SHARED ${ARGN})
  planish_group_by_folder(stand_in_${name})
  set_target_properties(stand_in_${name} PROPERTIES NO_SONAME ON LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_link_options(stand_in_${name} PRIVATE -Wl,-soname,${soname})
  target_compile_options(stand_in_${name} PRIVATE -O1)
  target_include_directories(stand_in_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(stand_in_${name} SYSTEM PRIVATE ${PLANISH_CUDA_HEADERS} ${PLANISH_CUDNN_HEADERS})
  target_compile_definitions(stand_in_${name} PRIVATE
    STAND_IN_COMPILER="${PLANISH_CLANG}" STAND_IN_LANGUAGES="${CMAKE_CURRENT_SOURCE_DIR}/languages")
  target_link_libraries(stand_in_${name} PRIVATE fmt::fmt)
  add_dependencies(stand_ins stand_in_${name})
endfunction()

set(frameworks /System/Library/Frameworks)
file(CONFIGURE OUTPUT nothing.c CONTENT "typedef int nothing;\n")
stand_in(device libstand_in_device.so device.cpp kernels.cpp block.cpp ptx.cpp wgmma.cpp arithmetic.cpp)
# A checked longjmp refuses to change stacks.
target_compile_options(stand_in_device PRIVATE -O2 -U_FORTIFY_SOURCE)
stand_in(cuda libcuda.so.1 cuda.cpp)
stand_in(cublas libcublas.so.13 cublas.cpp)
stand_in(cudnn libcudnn.so.9 cudnn.cpp)
stand_in(objc /usr/lib/libobjc.A.dylib objc.cpp metal.cpp mps.cpp)
stand_in(metal ${frameworks}/Metal.framework/Metal ${CMAKE_CURRENT_BINARY_DIR}/nothing.c)
stand_in(mps ${frameworks}/MetalPerformanceShadersGraph.framework/MetalPerformanceShadersGraph
  ${CMAKE_CURRENT_BINARY_DIR}/nothing.c)
# So that the framework's handle leads to its one function.
target_link_libraries(stand_in_metal PRIVATE -Wl,--no-as-needed stand_in_objc)
