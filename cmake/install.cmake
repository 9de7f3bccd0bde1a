# Installs the library so that find_package(plait) gives the target plait::plait.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/plait)
install(TARGETS plait EXPORT plait-targets FILE_SET HEADERS)
install(FILES LICENSE NOTICE TYPE DOC)
install(EXPORT plait-targets NAMESPACE plait:: DESTINATION ${package_dir})

configure_package_config_file(
  cmake/plait-config.cmake.in plait-config.cmake INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(plait-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(
  FILES ${PROJECT_BINARY_DIR}/plait-config.cmake ${PROJECT_BINARY_DIR}/plait-config-version.cmake
  DESTINATION ${package_dir})
