# A toolchain of the scripts around `zig` that `./dev cross` installs. It needs ZIG_TARGET.

list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES ZIG_TARGET)
cmake_path(SET tools NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../.dev/zig/bin)
set(CMAKE_C_COMPILER ${tools}/zig-cc)
set(CMAKE_CXX_COMPILER ${tools}/zig-c++)
set(CMAKE_RC_COMPILER ${tools}/zig-rc)
set(CMAKE_AR ${tools}/zig-ar)
set(CMAKE_RANLIB ${tools}/zig-ranlib)
# zig builds its C++ library for each mode that it meets, so CMake's own checks get the same one.
set(CMAKE_C_FLAGS_INIT "-target ${ZIG_TARGET} -O1 -g0")
set(CMAKE_CXX_FLAGS_INIT ${CMAKE_C_FLAGS_INIT})

# Nothing of this machine's own is found, and zig's linker writes no list of its inputs.
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)
