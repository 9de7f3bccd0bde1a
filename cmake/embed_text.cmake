# embed_text(TARGET FILE...) gives the target, for each file NAME.*, a header "embedded/NAME.hpp" in
# which plait::detail::embedded::NAME is the file's text.
function(embed_text target)
  foreach(path IN LISTS ARGN)
    get_filename_component(name ${path} NAME_WE)
    file(READ ${path} text)
    file(CONFIGURE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/embedded/${name}.hpp @ONLY CONTENT [[
#pragma once
#include <string_view>
namespace plait::detail::embedded {
inline constexpr std::string_view @name@ = R"embedded(@text@)embedded";
}
]])
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  endforeach()
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

# embed_files(TARGET NAME FILE...) gives the target a header "embedded/NAME.hpp" in which
# plait::detail::embedded::NAME lists each file's name, without its extension, and its text.
function(embed_files target name)
  foreach(path IN LISTS ARGN)
    get_filename_component(stem ${path} NAME_WE)
    file(READ ${path} text)
    string(APPEND entries "{\"${stem}\", R\"embedded(${text})embedded\"},\n")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  endforeach()
  file(CONFIGURE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/embedded/${name}.hpp @ONLY CONTENT [[
#pragma once
#include <string_view>
#include <utility>
namespace plait::detail::embedded {
inline constexpr std::pair<std::string_view, std::string_view> @name@[] = {
@entries@};
}
]])
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

# embed_headers(TARGET NAME FILE...) is like embed_files, but lists C strings, and names each file by
# its path from the current source folder, as an #include does.
function(embed_headers target name)
  foreach(path IN LISTS ARGN)
    file(RELATIVE_PATH included_as ${CMAKE_CURRENT_SOURCE_DIR} ${path})
    file(READ ${path} text)
    string(APPEND entries "{\"${included_as}\", R\"embedded(${text})embedded\"},\n")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  endforeach()
  file(CONFIGURE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/embedded/${name}.hpp @ONLY CONTENT [[
#pragma once
#include <utility>
namespace plait::detail::embedded {
inline constexpr std::pair<const char*, const char*> @name@[] = {
@entries@};
}
]])
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()
