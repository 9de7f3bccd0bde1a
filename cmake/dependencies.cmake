# Finds the libraries that Plait is built with, or fetches them and builds them into it.
#
# Sets PLAIT_DLPACK_INCLUDE_DIR, and PLAIT_BUNDLED_TARGETS to the libraries that it builds.

include(FetchContent)
include(GNUInstallDirs)
include(${CMAKE_CURRENT_LIST_DIR}/pins.cmake)

set(PLAIT_DEPENDENCIES auto CACHE STRING "auto: fetch what is missing; system: never fetch; fetched: always")
set_property(CACHE PLAIT_DEPENDENCIES PROPERTY STRINGS auto system fetched)
if(NOT PLAIT_DEPENDENCIES MATCHES "^(auto|system|fetched)$")
  message(FATAL_ERROR "PLAIT_DEPENDENCIES is \"${PLAIT_DEPENDENCIES}\", not auto, system or fetched")
endif()

# Its licence is installed with Plait's, since its code becomes part of the library.
function(plait_install_licence name file)
  if(SKBUILD)
    install(FILES ${file} DESTINATION ${SKBUILD_METADATA_DIR}/licenses/${name} COMPONENT python)
  else()
    install(FILES ${file} DESTINATION ${CMAKE_INSTALL_DOCDIR}/${name})
  endif()
endfunction()

# Sets `source` to the folder of a pinned library, which a source package has in third_party/.
function(plait_fetch name)
  plait_read_pin(${name})
  set(remedy "Plait needs ${name} ${tag} (${url}). Install it and add its folder to CMAKE_PREFIX_PATH")
  if(PLAIT_DEPENDENCIES STREQUAL "system")
    message(FATAL_ERROR "${remedy}, or let -DPLAIT_DEPENDENCIES=auto fetch it.")
  endif()
  set(vendored ${PROJECT_SOURCE_DIR}/third_party/${name})
  if(EXISTS ${vendored})
    FetchContent_Declare(plait_${name} URL ${vendored} SOURCE_SUBDIR not-added-here)
  else()
    message(STATUS "${remedy}, or build from Plait's source package, if fetching it fails.")
    FetchContent_Declare(plait_${name} ${from_git} GIT_SUBMODULES "" SOURCE_SUBDIR not-added-here)
  endif()
  FetchContent_MakeAvailable(plait_${name})
  plait_install_licence(${name} ${plait_${name}_SOURCE_DIR}/${licence})
  set(source ${plait_${name}_SOURCE_DIR} PARENT_SCOPE)
endfunction()

# Builds the fetched `source` as static libraries, with these of its options off.
function(plait_bundle name)
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
  set(CMAKE_POLICY_DEFAULT_CMP0126 NEW)
  foreach(option BUILD_SHARED_LIBS CMAKE_COMPILE_WARNING_AS_ERROR ${ARGN})
    set(${option} OFF)
  endforeach()
  add_subdirectory(${source} ${PROJECT_BINARY_DIR}/bundled/${name} EXCLUDE_FROM_ALL SYSTEM)
endfunction()

if(NOT PLAIT_DEPENDENCIES STREQUAL "fetched")
  find_package(hwy 1.4 QUIET)
  find_package(libzip 1.11 QUIET)
  find_package(nlohmann_json 3.11 QUIET)
  find_path(PLAIT_DLPACK_INCLUDE_DIR dlpack/dlpack.h)
endif()
find_package(Threads REQUIRED)
# Every system has zlib, so it is never fetched.
find_package(ZLIB QUIET)
if(NOT ZLIB_FOUND)
  message(FATAL_ERROR "Plait needs zlib's headers. Install zlib1g-dev, zlib-devel or zlib.")
endif()

if(NOT hwy_FOUND)
  plait_fetch(highway)
  plait_bundle(highway HWY_ENABLE_EXAMPLES HWY_ENABLE_INSTALL HWY_ENABLE_TESTS)
  foreach(target hwy hwy_contrib)
    if(NOT TARGET hwy::${target})
      add_library(hwy::${target} ALIAS ${target})
    endif()
    target_compile_definitions(${target} PRIVATE ${PLAIT_SIMD_TARGETS})
    list(APPEND PLAIT_BUNDLED_TARGETS ${target})
  endforeach()
endif()

if(NOT libzip_FOUND)
  plait_fetch(libzip)
  plait_bundle(
    libzip ENABLE_COMMONCRYPTO ENABLE_GNUTLS ENABLE_MBEDTLS ENABLE_OPENSSL ENABLE_WINDOWS_CRYPTO
    ENABLE_BZIP2 ENABLE_LZMA ENABLE_ZSTD BUILD_TOOLS BUILD_REGRESS BUILD_OSSFUZZ
    BUILD_EXAMPLES BUILD_DOC LIBZIP_DO_INSTALL)
  list(APPEND PLAIT_BUNDLED_TARGETS zip)
endif()

if(NOT TARGET nlohmann_json::nlohmann_json)
  plait_fetch(json)
  add_library(nlohmann_json::nlohmann_json INTERFACE IMPORTED)
  target_include_directories(nlohmann_json::nlohmann_json INTERFACE ${source}/single_include)
endif()

if(NOT PLAIT_DLPACK_INCLUDE_DIR)
  plait_fetch(dlpack)
  set(PLAIT_DLPACK_INCLUDE_DIR ${source}/include)
endif()
