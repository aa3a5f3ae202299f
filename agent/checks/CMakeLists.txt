# The example, and a program that an as-needed linker would take the agent from.
cmake_minimum_required(VERSION 3.13)
project(checks C)

find_package(jemalloc_prof 999 QUIET)
if(jemalloc_prof_FOUND)
  message(FATAL_ERROR "the package passes for a later version")
endif()
find_package(jemalloc_prof REQUIRED)

add_executable(indirect indirect.c)
target_link_libraries(indirect PRIVATE jemalloc_prof::jemalloc_prof)
add_subdirectory(../c example)
