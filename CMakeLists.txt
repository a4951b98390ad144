cmake_minimum_required(VERSION 3.25)
project(gpuferry VERSION 0.1.0 LANGUAGES C CXX)

option(GPUFERRY_BUILD_SERVER "Build the daemon, which needs the CUDA toolkit" ON)
option(GPUFERRY_BUILD_CLI "Build the command line, which needs CLI11 and nlohmann_json" ON)
option(GPUFERRY_BUILD_TESTS "Build the tests and benchmarks" ${GPUFERRY_BUILD_SERVER})
set(GPUFERRY_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined")
if(GPUFERRY_BUILD_TESTS AND NOT (GPUFERRY_BUILD_SERVER AND GPUFERRY_BUILD_CLI))
  message(FATAL_ERROR "The tests need the daemon and the CLI; add -DGPUFERRY_BUILD_TESTS=OFF")
endif()

set(BUILD_SHARED_LIBS OFF) # The libraries promise no ABI.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE} sloppiness=pch_defines,time_macros)
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE})
endif()

# The same for libraries and programs, so that they can share precompiled headers.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-fPIC>"
  "$<$<COMPILE_LANGUAGE:CXX>:-fPIC;-Wall;-Wextra;-Wno-missing-field-initializers>")
add_link_options(LINKER:--as-needed)
if(GPUFERRY_SANITIZE)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${GPUFERRY_SANITIZE};-fno-sanitize-recover=all>")
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU) # With these checks, it cannot compile Abseil's hash tables.
    add_compile_options(
      "$<$<COMPILE_LANGUAGE:CXX>:-fno-sanitize=null,nonnull-attribute,returns-nonnull-attribute>")
  endif()
  add_link_options(-fsanitize=${GPUFERRY_SANITIZE})
  add_compile_definitions(NDEBUG_SANITIZER) # Keeps the hash tables laid out as Abseil was built.
endif()

# gRPC's dependencies ask for -pthread. If they were the first to, it would reach the compiler only
# after the next configure, which would then rebuild everything.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
find_package(absl CONFIG REQUIRED)
# Debian's Protobuf has no CMake files of its own.
find_package(Protobuf CONFIG QUIET)
set(protobuf_mode CONFIG)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE REQUIRED)
  set(protobuf_mode MODULE)
endif()
find_package(gRPC CONFIG REQUIRED)
find_package(OpenSSL 3 REQUIRED)
if(GPUFERRY_BUILD_SERVER OR GPUFERRY_BUILD_CLI)
  find_package(CLI11 CONFIG REQUIRED)
endif()
if(GPUFERRY_BUILD_CLI)
  find_package(nlohmann_json CONFIG REQUIRED)
endif()

include(cmake/install.cmake)
include(cmake/precompile.cmake)
add_subdirectory(proto)
add_subdirectory(client)
if(GPUFERRY_BUILD_SERVER)
  # Machine code for Turing to Blackwell, and PTX for GPUs in between and after.
  set(CMAKE_CUDA_ARCHITECTURES "75;80-real;86-real;89-real;90-real;100-real;120"
      CACHE STRING "GPU architectures to build for")
  set(CMAKE_CUDA_STANDARD 20)
  enable_language(CUDA)
  find_package(CUDAToolkit 13.0 REQUIRED)
  add_subdirectory(server)
endif()
if(GPUFERRY_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(tests/compat)
endif()
