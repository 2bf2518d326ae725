# Makes the library NAME, which holds the bytes of FILE between the C symbols NAME_begin and NAME_end.
function(planish_embed name file)
  file(CONFIGURE OUTPUT ${name}.c CONTENT [[
__asm__(".section .rodata\n.p2align 4\n.globl @name@_begin, @name@_end\n.hidden @name@_begin, @name@_end\n"
        "@name@_begin:\n.incbin \"@file@\"\n@name@_end:\n.previous");
]] @ONLY)
  add_library(${name} STATIC ${CMAKE_CURRENT_BINARY_DIR}/${name}.c)
  set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/${name}.c PROPERTIES OBJECT_DEPENDS ${file})
  # A compiler cache cannot see what .incbin reads.
  set_target_properties(${name} PROPERTIES C_COMPILER_LAUNCHER "")
endfunction()
