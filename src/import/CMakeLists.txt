planish_library(import PUBLIC planish_ir planish_text PRIVATE nlohmann_json::nlohmann_json)

# A model family is one file of models/families/. This header lists them, so that no source has to.
file(GLOB family_files CONFIGURE_DEPENDS models/families/*.cpp)
foreach(file ${family_files})
  cmake_path(GET file STEM name)
  string(APPEND family_declarations "namespace ${name} { std::vector<Family> describe(); }\n")
  string(APPEND family_functions "${name}::describe, ")
endforeach()
configure_file(models/family_files.h.in generated/family_files.h @ONLY)
target_include_directories(planish_import SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
