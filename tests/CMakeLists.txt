find_package(GTest REQUIRED)

add_custom_target(tests)
planish_test(base planish_base)
planish_test(formats planish_formats Threads::Threads)
planish_test(loop planish_loop)
planish_test(graph planish_graph)
planish_test(runtime planish_runtime_core)

add_subdirectory(support)
planish_test(passes planish_test_support)
planish_test(kernels planish_test_support planish_codegen)
planish_test(compiler planish_test_support)
planish_test(api planish_shared)
