# The libraries that Plait can build into itself. Each has its repository on GitHub, its tag, its
# licence, and what else of it a build reads.

set(PLAIT_PINS highway libzip json dlpack)
set(PLAIT_PIN_highway google/highway 1.4.0 LICENSE CMakeLists.txt cmake hwy libhwy.pc.in libhwy-contrib.pc.in)
set(PLAIT_PIN_libzip nih-at/libzip v1.11.4 LICENSE CMakeLists.txt cmake lib config.h.in libzip.pc.in
                     libzip-config.cmake.in zipconf.h.in)
set(PLAIT_PIN_json nlohmann/json v3.11.3 LICENSE.MIT single_include)
set(PLAIT_PIN_dlpack dmlc/dlpack v1.1 LICENSE include)

# Sets `url`, `tag`, `licence` and `parts`, and `from_git` to FetchContent's options for a clone.
macro(plait_read_pin name)
  set(parts ${PLAIT_PIN_${name}})
  list(POP_FRONT parts url tag licence)
  string(PREPEND url https://github.com/)
  set(from_git GIT_REPOSITORY ${url}.git GIT_TAG ${tag} GIT_SHALLOW ON)
endmacro()
