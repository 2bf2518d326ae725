planish_objects(tasks planish_run planish_text)

add_library(planish_text_shared SHARED)
set_target_properties(planish_text_shared PROPERTIES OUTPUT_NAME planish_text)
planish_public_library(planish_text_shared planish_tasks)
# Of the formats it needs only GGUF, and none of the libraries for pictures.
target_link_options(planish_text_shared PRIVATE -Wl,--as-needed)
