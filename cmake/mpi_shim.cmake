# Builds libplait_mpi.so, the only part that links to MPI, and lets programs that link Plait find it.

include(GNUInstallDirs)
set(shim_source ${PROJECT_SOURCE_DIR}/src/distributed/shim/plait_mpi.cpp)
install(FILES ${shim_source} DESTINATION ${CMAKE_INSTALL_DATADIR}/plait)

if(PLAIT_MPI AND NOT WIN32)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI 3 QUIET COMPONENTS CXX)
endif()
if(NOT MPI_CXX_FOUND)
  message(STATUS "MPI shim: not built")
  return()
endif()

message(STATUS "MPI shim: against ${MPI_CXX_LIBRARIES}")
add_library(plait_mpi MODULE ${shim_source})
target_link_libraries(plait_mpi PRIVATE MPI::MPI_CXX)
target_compile_options(plait_mpi PRIVATE -include ${PROJECT_SOURCE_DIR}/src/distributed/mpi_shim.hpp)
set_target_properties(plait_mpi PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS plait_mpi DESTINATION ${CMAKE_INSTALL_LIBDIR})
add_dependencies(plait plait_mpi)

# The system looks where the code that asks for a library says. Python's package says so itself.
if(BUILD_SHARED_LIBS)
  set(origin $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
  set_target_properties(plait PROPERTIES BUILD_RPATH ${origin} INSTALL_RPATH ${origin})
elseif(NOT SKBUILD)
  target_link_options(
    plait INTERFACE $<BUILD_INTERFACE:-Wl,-rpath,${CMAKE_CURRENT_BINARY_DIR}>
                    $<INSTALL_INTERFACE:-Wl,-rpath,$<INSTALL_PREFIX>/${CMAKE_INSTALL_LIBDIR}>)
endif()
