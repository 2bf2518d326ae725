add_library(planish_test_support STATIC attention_cases.cpp guarded_run.cpp pass_check.cpp random_graph.cpp
                                        random_weights.cpp)
target_include_directories(planish_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
planish_test_code(planish_test_support)
target_compile_definitions(planish_test_support PRIVATE PLANISH_DRIVER_FOLDER="${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(planish_test_support PUBLIC planish_verify GTest::gtest)

add_library(planish_gpu_cases STATIC gpu_cases.cpp gpu_attention_cases.cpp gpu_integer_cases.cpp gpu_tile_cases.cpp
  gpu_weight_cases.cpp)
planish_test_code(planish_gpu_cases)
target_link_libraries(planish_gpu_cases PUBLIC planish_test_support planish_import)

# The driver needs only the target's libc.so.6, which libc6-*-cross supplies for the other architecture.
set(loader_x86_64 /lib64/ld-linux-x86-64.so.2)
set(loader_aarch64 /lib/ld-linux-aarch64.so.1)
foreach(arch x86_64 aarch64)
  set(libc /usr/${arch}-linux-gnu/lib/libc.so.6)
  if(arch STREQUAL CMAKE_SYSTEM_PROCESSOR)
    set(libc /lib/${arch}-linux-gnu/libc.so.6)
  endif()
  add_custom_command(
    OUTPUT driver_${arch}
    COMMAND ${PLANISH_CLANG} --target=${arch}-unknown-linux-gnu -O1 -ffreestanding -nostdlibinc -nostdlib -fPIE -pie
            -fuse-ld=lld -Wl,--entry=start,--dynamic-linker=${loader_${arch}},--allow-shlib-undefined
            -I${PROJECT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR}/driver.c ${libc}
            -o driver_${arch}
    DEPENDS driver.c ${PROJECT_SOURCE_DIR}/include/planish/abi.h)
  target_sources(planish_test_support PRIVATE driver_${arch})
endforeach()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_custom_command(
    OUTPUT avx_vnni.so
    COMMAND ${PLANISH_CLANG} -O1 -shared -fPIC -fuse-ld=lld ${CMAKE_CURRENT_SOURCE_DIR}/avx_vnni.c -o avx_vnni.so
    DEPENDS avx_vnni.c)
  target_sources(planish_test_support PRIVATE avx_vnni.so)
endif()
