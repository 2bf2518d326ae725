planish_library(run PUBLIC planish_target nlohmann_json::nlohmann_json PRIVATE ${CMAKE_DL_LIBS})
