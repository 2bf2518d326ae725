planish_objects(module planish_run)

# The pool comes as objects, since an archive's symbols would be hidden, and programs must be able to share it.
add_library(planish_runtime SHARED $<TARGET_OBJECTS:planish_runtime_core>)
planish_public_library(planish_runtime planish_module)
