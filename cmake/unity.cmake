# Most of a small file's compile time goes to parsing headers, so files are compiled together.

# With relative paths in the units, the compiler cache serves other checkouts too.
set(CMAKE_UNITY_BUILD_RELOCATABLE ON)
if(PLAIT_UNITY)
  # GCC takes each file of a unit for a header, where a member of a file-local type would be a fault.
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
endif()

# compile_by_folder(TARGET) makes one translation unit of the target's sources in each folder.
# So a name in an anonymous namespace must be unique within its folder. Grouping by folder, and not
# by count, keeps the other units in the compiler cache when a file is added.
function(compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${PLAIT_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
