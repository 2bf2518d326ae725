planish_library(passes PUBLIC planish_ir)
