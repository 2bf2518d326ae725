planish_library(import PUBLIC planish_ir planish_text PRIVATE nlohmann_json::nlohmann_json)
