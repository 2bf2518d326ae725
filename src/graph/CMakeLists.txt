planish_library(graph PUBLIC planish_loop)
