planish_library(verify PUBLIC planish_compiler PRIVATE nlohmann_json::nlohmann_json planish_tosa)
