# The command links planish_api too, and has no use for arrays or tensor expressions.
planish_objects(api planish_driver planish_import)
add_subdirectory(array)
add_subdirectory(te)

add_library(planish_shared SHARED)
set_target_properties(planish_shared PROPERTIES OUTPUT_NAME planish)
planish_public_library(planish_shared planish_api planish_array planish_te)
target_link_libraries(planish_shared PUBLIC planish_runtime planish_text_shared)
# Nothing links this one, but whatever builds libplanish, to install or to test it, needs it too.
add_dependencies(planish_shared planish_tensors_shared)
