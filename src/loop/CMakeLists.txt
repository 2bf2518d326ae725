planish_library(loop PUBLIC planish_base)
