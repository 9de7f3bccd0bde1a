# Copies the pinned libraries into third_party/, as a source package holds them. The clones go to the
# current folder.
#
#   cmake -P cmake/vendor.cmake

cmake_minimum_required(VERSION 3.25)
include(FetchContent)
include(${CMAKE_CURRENT_LIST_DIR}/pins.cmake)

foreach(name IN LISTS PLAIT_PINS)
  plait_read_pin(${name})
  FetchContent_Populate(${name} QUIET ${from_git} GIT_SUBMODULES "")
  list(TRANSFORM parts PREPEND ${${name}_SOURCE_DIR}/)
  file(COPY ${${name}_SOURCE_DIR}/${licence} ${parts}
       DESTINATION ${CMAKE_CURRENT_LIST_DIR}/../third_party/${name})
endforeach()
