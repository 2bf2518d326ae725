planish_library(verify PUBLIC planish_compiler)
