# Builds the package into <build>/python/plait.

find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule)
execute_process(
  COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 2.10 CONFIG REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/plait)
file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/plait/*.hpp)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} plait/*.py plait/*/*.py plait/py.typed)
foreach(module IN LISTS modules)
  configure_file(${module} ${module} COPYONLY)
endforeach()

set(extractor ${PROJECT_SOURCE_DIR}/tools/extract_docstrings.py)
add_custom_command(
  OUTPUT docstrings.inc DEPENDS ${extractor} ${headers}
  COMMAND ${Python_EXECUTABLE} ${extractor} docstrings.inc ${headers})

nanobind_add_module(_core STABLE_ABI NB_DOMAIN plait NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS ${sources} docstrings.inc)
# As one unit, the binding would take minutes to rebuild.
set_target_properties(_core PROPERTIES UNITY_BUILD ${PLAIT_UNITY} UNITY_BUILD_BATCH_SIZE 4)
target_link_libraries(_core PRIVATE plait::plait)
target_include_directories(_core PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(_core SYSTEM PRIVATE ${PLAIT_DLPACK_INCLUDE_DIR})
target_compile_definitions(_core PRIVATE PLAIT_VERSION="${PROJECT_VERSION}")
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND NOT BUILD_SHARED_LIBS)
  # The interpreter may already have loaded a C++ library older than this compiler's.
  target_link_options(_core PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL)
endif()

nanobind_add_stub(
  _core_stubs MODULE plait._core RECURSIVE INCLUDE_PRIVATE
  OUTPUT_PATH ${package} OUTPUT ${package}/_core/__init__.pyi
  PYTHON_PATH ${CMAKE_CURRENT_BINARY_DIR}
  PATTERN_FILE ${CMAKE_CURRENT_SOURCE_DIR}/stubs.pattern
  DEPENDS _core)

if(SKBUILD)
  # For the dependencies that were found outside the system's paths, if any.
  set_target_properties(_core PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS _core DESTINATION plait COMPONENT python)
  install(DIRECTORY ${package} DESTINATION . COMPONENT python FILES_MATCHING REGEX "\\.pyi?$|typed$"
          PATTERN __pycache__ EXCLUDE)
  install(FILES ${PROJECT_SOURCE_DIR}/src/distributed/shim/plait_mpi.cpp DESTINATION plait COMPONENT python)
  if(TARGET plait_mpi)
    install(TARGETS plait_mpi DESTINATION plait COMPONENT python)
  endif()
  file(GLOB_RECURSE licence ${NB_DIR}-*.dist-info/LICENSE)
  plait_install_licence(nanobind "${licence}")
endif()
