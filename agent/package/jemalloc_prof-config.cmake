# Defines the target jemalloc_prof::jemalloc_prof. Paths are relative to this file, so the prefix can
# be moved.

if(CMAKE_VERSION VERSION_LESS 3.13)
  set(jemalloc_prof_FOUND FALSE)
  set(jemalloc_prof_NOT_FOUND_MESSAGE "jemalloc_prof needs CMake 3.13 or later")
  return()
endif()
if(TARGET jemalloc_prof::jemalloc_prof)
  return()
endif()

# The real path, because /lib is often a link to /usr/lib.
get_filename_component(_jemalloc_prof_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(_jemalloc_prof_prefix "${_jemalloc_prof_prefix}/../../.." ABSOLUTE)
set(_jemalloc_prof_library "${_jemalloc_prof_prefix}/lib/libjemalloc_prof.so")

add_library(jemalloc_prof::jemalloc_prof SHARED IMPORTED)
set_target_properties(jemalloc_prof::jemalloc_prof PROPERTIES
  IMPORTED_LOCATION "${_jemalloc_prof_library}"
  IMPORTED_SONAME libjemalloc_prof.so
  INTERFACE_INCLUDE_DIRECTORIES "${_jemalloc_prof_prefix}/include"
  # A linker may otherwise drop the library from a program that allocates only through others.
  INTERFACE_LINK_OPTIONS "-Wl,--push-state,--no-as-needed,${_jemalloc_prof_library},--pop-state")

unset(_jemalloc_prof_library)
unset(_jemalloc_prof_prefix)
