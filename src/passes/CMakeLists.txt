planish_library(passes PUBLIC planish_graph)
