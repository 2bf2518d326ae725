planish_objects(loader planish_run planish_io)

add_library(planish_tensors_shared SHARED)
set_target_properties(planish_tensors_shared PROPERTIES OUTPUT_NAME planish_tensors)
planish_public_library(planish_tensors_shared planish_loader)
# It needs none of the libraries for pictures and downloads.
target_link_options(planish_tensors_shared PRIVATE -Wl,--as-needed)
