# An installed tree has two components, `runtime` and `development`, and can be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# The program looks for libraries in its own tree, and where the build found them.
function(gpuferry_install_program target)
  file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${libraries}")
  # Otherwise CMake pads the built program's rpath with empty entries, which name the working folder.
  set_target_properties(${target} PROPERTIES
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ${target} COMPONENT runtime)
endfunction()

# Installs gpuferry_NAME as gpuferry::NAME.
function(gpuferry_install_library name)
  set_target_properties(gpuferry_${name} PROPERTIES EXPORT_NAME ${name})
  install(TARGETS gpuferry_${name} EXPORT gpuferry
    ARCHIVE COMPONENT development
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endfunction()

# Has the CLI write its completion script for `shell`, and installs it as `path` under share/.
function(gpuferry_install_completion shell path)
  cmake_path(GET path PARENT_PATH folder)
  cmake_path(GET path FILENAME name)
  set(script ${CMAKE_CURRENT_BINARY_DIR}/completion.${shell})
  add_custom_command(TARGET gpuferry POST_BUILD
    COMMAND gpuferry completion ${shell} > ${script} BYPRODUCTS ${script} VERBATIM)
  install(FILES ${script} DESTINATION ${CMAKE_INSTALL_DATADIR}/${folder} RENAME ${name}
    COMPONENT runtime)
endfunction()

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/gpuferry)
configure_file(cmake/gpuferryConfig.cmake.in package/gpuferryConfig.cmake @ONLY)
write_basic_package_version_file(package/gpuferryConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${package} COMPONENT development)
install(EXPORT gpuferry NAMESPACE gpuferry:: FILE gpuferryTargets.cmake DESTINATION ${package}
  COMPONENT development)
install(FILES LICENSE TYPE DOC COMPONENT runtime)
