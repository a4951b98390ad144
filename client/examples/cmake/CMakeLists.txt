cmake_minimum_required(VERSION 3.25)
project(example LANGUAGES C CXX)

find_package(gpuferry 0.1 REQUIRED)

add_executable(example main.cc)
target_link_libraries(example PRIVATE gpuferry::client)
