# Writes the linker script SCRIPT, which keeps and exports just those symbols of LLVM that the archive USER needs.
execute_process(COMMAND ${NM} --undefined-only --just-symbol-name ${USER}
  OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REPLACE "\n" ";" symbols "${symbols}")
list(FILTER symbols INCLUDE REGEX "^(LLVM|llvm_|_Z.*(4llvm|3lld))")
list(FILTER symbols EXCLUDE REGEX "7planish")
list(JOIN symbols " " kept)
file(WRITE ${SCRIPT} "EXTERN(${kept})\nVERSION { PLANISH_LLVM { global: ${symbols}; local: *; }; }\n")
