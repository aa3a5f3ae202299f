cmake_minimum_required(VERSION 3.13)
project(node CXX)

find_package(jemalloc_prof 0.1 REQUIRED)

add_executable(node node.cpp)
target_compile_features(node PRIVATE cxx_std_11)
target_link_libraries(node PRIVATE jemalloc_prof::jemalloc_prof)
