file(GLOB public_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/plait/*.hpp)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
if(WIN32)
  set(other_platform posix)
else()
  set(other_platform windows)
endif()
list(FILTER sources EXCLUDE REGEX "/src/(backends/(cuda|webgpu)|distributed/shim|platform/${other_platform})/")

add_library(plait ${sources})
add_library(plait::plait ALIAS plait)
target_sources(
  plait PUBLIC FILE_SET HEADERS BASE_DIRS ${PROJECT_SOURCE_DIR}/include FILES ${public_headers})
target_compile_features(plait PUBLIC cxx_std_20)
target_include_directories(plait PRIVATE .)
target_include_directories(plait SYSTEM PRIVATE ${PLAIT_DLPACK_INCLUDE_DIR})
target_link_libraries(
  plait PRIVATE hwy::hwy hwy::hwy_contrib libzip::zip ZLIB::ZLIB Threads::Threads
                ${CMAKE_DL_LIBS} $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
set_target_properties(plait PROPERTIES VERSION ${PROJECT_VERSION} DEFINE_SYMBOL "")
if(WIN32)
  file(GLOB windows_sources platform/windows/*.cpp)
  set_source_files_properties(
    ${windows_sources} PROPERTIES COMPILE_DEFINITIONS "NOMINMAX;WIN32_LEAN_AND_MEAN" SKIP_UNITY_BUILD_INCLUSION ON)
elseif(BUILD_SHARED_LIBS AND NOT APPLE)
  target_link_options(plait PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
  set_property(TARGET plait APPEND PROPERTY LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/exports.map)
endif()
# Contraction would make results depend on the SIMD level and on a loop's remainder.
target_compile_options(
  plait PRIVATE -ffp-contract=off -fno-math-errno $<$<PLATFORM_ID:Linux>:-fno-semantic-interposition>)

target_compile_definitions(plait PRIVATE ${PLAIT_SIMD_TARGETS})
# The kernels rely on the compiler to unroll, and to vectorize their plain loops.
file(GLOB simd_sources CONFIGURE_DEPENDS backends/cpu/*/simd_*.cpp)
set_source_files_properties(${simd_sources} PROPERTIES COMPILE_OPTIONS "$<$<NOT:$<CONFIG:Debug>>:-O3>")
# Highway includes each of them again for every target.
set_source_files_properties(${simd_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # On x86, GCC otherwise leaves long dependent chains one after another.
  set_property(SOURCE backends/cpu/simd/simd_math.cpp backends/cpu/simd/simd_pairs.cpp backends/cpu/rows/simd_fused_row.cpp APPEND PROPERTY COMPILE_OPTIONS -fschedule-insns -fsched-pressure)
  # And it otherwise keeps each integer sum in two registers, which leaves too few.
  set_property(SOURCE backends/cpu/gemm/simd_gemm_words.cpp backends/cpu/gemm/simd_gemv.cpp backends/cpu/packed/simd_product.cpp APPEND PROPERTY COMPILE_OPTIONS -fno-tree-pre)
endif()

include(${PROJECT_SOURCE_DIR}/cmake/embed_text.cmake)
include(${PROJECT_SOURCE_DIR}/cmake/mpi_shim.cmake)

# Only the toolkit's headers are used: its libraries are opened at run time.
if(PLAIT_CUDA AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
  find_package(CUDAToolkit 12 QUIET)
endif()
if(CUDAToolkit_FOUND)
  message(STATUS "CUDA back end: toolkit ${CUDAToolkit_VERSION}")
  file(GLOB cuda_sources CONFIGURE_DEPENDS backends/cuda/*/*.cpp)
  file(GLOB cuda_headers CONFIGURE_DEPENDS backends/cuda/*/*.cuh backends/cuda/*/*params.hpp
       primitives/routines/*.hpp)
  embed_headers(plait cuda_headers ${cuda_headers})
  target_sources(plait PRIVATE ${cuda_sources})
  target_include_directories(plait SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_compile_definitions(plait PRIVATE PLAIT_WITH_CUDA)
else()
  message(STATUS "CUDA back end: not built")
endif()
set(PLAIT_WITH_CUDA ${CUDAToolkit_FOUND} PARENT_SCOPE)

# Likewise only the headers of wgpu-native, which PyPI's `wgpu` has among its resources.
if(PLAIT_WEBGPU)
  find_path(PLAIT_WGPU_INCLUDE_DIR wgpu.h PATH_SUFFIXES webgpu wgpu/resources)
endif()
if(PLAIT_WEBGPU AND PLAIT_WGPU_INCLUDE_DIR)
  set(PLAIT_WITH_WEBGPU TRUE PARENT_SCOPE)
  message(STATUS "WebGPU back end: headers in ${PLAIT_WGPU_INCLUDE_DIR}")
  file(GLOB webgpu_sources CONFIGURE_DEPENDS backends/webgpu/*/*.cpp)
  file(GLOB webgpu_kernels CONFIGURE_DEPENDS backends/webgpu/*/*.wgsl)
  embed_files(plait wgsl ${webgpu_kernels})
  target_sources(plait PRIVATE ${webgpu_sources})
  target_include_directories(plait SYSTEM PRIVATE ${PLAIT_WGPU_INCLUDE_DIR})
  target_compile_definitions(plait PRIVATE PLAIT_WITH_WEBGPU)
else()
  message(STATUS "WebGPU back end: not built")
endif()

compile_by_folder(plait)
