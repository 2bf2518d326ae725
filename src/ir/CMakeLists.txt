planish_library(ir PUBLIC planish_io)
