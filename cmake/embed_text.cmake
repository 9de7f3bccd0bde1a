# Gives the target a header "embedded/NAME.hpp" in which plait::detail::embedded::NAME lists each
# file's key and text, as two values of `type`.
function(embed_table target name type keys paths)
  foreach(key path IN ZIP_LISTS keys paths)
    file(READ ${path} text)
    string(APPEND entries "{\"${key}\", R\"embedded(${text})embedded\"},\n")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  endforeach()
  file(CONFIGURE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/embedded/${name}.hpp @ONLY CONTENT [[
#pragma once
#include <string_view>
#include <utility>
namespace plait::detail::embedded {
inline constexpr std::pair<@type@, @type@> @name@[] = {
@entries@};
}
]])
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

# embed_files(TARGET NAME FILE...) lists each file under its name without the extension.
function(embed_files target name)
  foreach(path IN LISTS ARGN)
    get_filename_component(stem ${path} NAME_WE)
    list(APPEND stems ${stem})
  endforeach()
  embed_table(${target} ${name} std::string_view "${stems}" "${ARGN}")
endfunction()

# embed_headers(TARGET NAME FILE...) lists C strings for NVRTC. It names each file as an #include
# does, by its path from the current source folder.
function(embed_headers target name)
  foreach(path IN LISTS ARGN)
    file(RELATIVE_PATH included_as ${CMAKE_CURRENT_SOURCE_DIR} ${path})
    list(APPEND names ${included_as})
  endforeach()
  embed_table(${target} ${name} "const char*" "${names}" "${ARGN}")
endfunction()
