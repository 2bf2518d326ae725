# What `cmake --install` and the Debian package hold beside the libraries and the headers.
include(CMakePackageConfigHelpers)

install(TARGETS planish RUNTIME DESTINATION bin)

write_basic_package_version_file(PlanishConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/PlanishConfig.cmake ${PROJECT_BINARY_DIR}/PlanishConfigVersion.cmake DESTINATION lib/cmake/Planish)

function(planish_pkg_config package description libraries)
  configure_file(cmake/planish.pc.in ${package}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${package}.pc DESTINATION lib/pkgconfig)
endfunction()
planish_pkg_config(planish "A model compiler and tensor runtime" "-lplanish -lplanish_text -lplanish_runtime")
planish_pkg_config(planish-runtime "Loads and runs what Planish compiled" -lplanish_runtime)
planish_pkg_config(planish-tensors "Reads tensor files" -lplanish_tensors)

install(CODE "
  set(folder \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/share/bash-completion/completions\")
  file(MAKE_DIRECTORY \"\${folder}\")
  execute_process(COMMAND \"$<TARGET_FILE:planish>\" completion OUTPUT_FILE \"\${folder}/planish\"
    COMMAND_ERROR_IS_FATAL ANY)")
install(FILES CHANGELOG.md LICENSE README.md DESTINATION share/doc/planish)
install(DIRECTORY docs DESTINATION share/doc/planish)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME planish)
set(CPACK_PACKAGE_CONTACT "The Planish project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "A model compiler and tensor runtime")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "Compiles ONNX, GGUF and safetensors models into small, fast native libraries.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ca-certificates, libcurl4")
set(CPACK_STRIP_FILES ON)
include(CPack)
