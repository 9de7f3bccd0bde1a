# Installs a package that can be moved, for find_package(plait) and pkg-config. `cpack` archives it.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/plait)
install(TARGETS plait EXPORT plait-targets FILE_SET HEADERS)
install(FILES LICENSE NOTICE TYPE DOC)

if(NOT BUILD_SHARED_LIBS)
  # A static library leaves its dependencies to the program.
  install(TARGETS ${PLAIT_BUNDLED_TARGETS} EXPORT plait-targets
          ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR}/plait)
  set(pkgconfig_libraries "-L\${libdir}/plait")
  if(hwy_FOUND)
    set(pkgconfig_requires "libhwy-contrib >= 1.4, libhwy >= 1.4")
  else()
    string(APPEND pkgconfig_libraries " -lhwy_contrib -lhwy")
  endif()
  if(libzip_FOUND)
    string(APPEND pkgconfig_requires " libzip >= 1.11, zlib")
  else()
    string(APPEND pkgconfig_libraries " -lzip -lz")
  endif()
  string(APPEND pkgconfig_libraries " -pthread -ldl")
endif()
install(EXPORT plait-targets NAMESPACE plait:: DESTINATION ${package_dir})

configure_package_config_file(
  cmake/plait-config.cmake.in plait-config.cmake INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(plait-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(
  FILES ${PROJECT_BINARY_DIR}/plait-config.cmake ${PROJECT_BINARY_DIR}/plait-config-version.cmake
  DESTINATION ${package_dir})

file(RELATIVE_PATH prefix_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
configure_file(cmake/plait.pc.in plait.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/plait.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_STRIP_FILES ON)
  include(CPack)
endif()
