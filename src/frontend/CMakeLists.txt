planish_library(frontend PUBLIC planish_graph planish_text PRIVATE nlohmann_json::nlohmann_json)
