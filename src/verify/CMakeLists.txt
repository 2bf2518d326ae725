planish_library(verify PUBLIC planish_driver PRIVATE nlohmann_json::nlohmann_json planish_tosa)
