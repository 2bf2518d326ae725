find_package(valijson REQUIRED)
planish_embed(planish_tosa_schema ${CMAKE_CURRENT_SOURCE_DIR}/schema.json)
planish_objects(tosa planish_io planish_tosa_schema nlohmann_json::nlohmann_json valijson ${CMAKE_DL_LIBS})

add_library(planish_tosa_shared SHARED)
set_target_properties(planish_tosa_shared PROPERTIES OUTPUT_NAME planish_tosa)
planish_public_library(planish_tosa_shared planish_tosa)
target_link_options(planish_tosa_shared PRIVATE -Wl,--as-needed)
