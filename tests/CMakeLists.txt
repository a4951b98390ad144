find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

add_library(test_support support/backend.cc support/faulty_device.cc)
target_link_libraries(test_support PUBLIC gpuferry_engine GTest::gmock)

# No gRPC in here, so it also runs under compute-sanitizer and ThreadSanitizer.
add_executable(engine_tests
  device/codegen_test.cc
  device/cuda_test.cc
  device/device_test.cc
  device/expression_test.cc
  device/host_memory_test.cc
  device/loop_test.cc
  device/readings_test.cc
  device/right_of_way_test.cc
  device/scan_sort_test.cc
  engine/bench/benchmark_test.cc
  engine/memory/buffer_table_test.cc
  engine/exec/gpu_scheduler_test.cc
  engine/exec/job_test.cc
  engine/exec/kernel_cache_test.cc
  engine/memory/staging_pool_test.cc
  engine/exec/bulk_scheduler_test.cc
  expr/checker_test.cc
  expr/tracer_test.cc)
target_link_libraries(engine_tests PRIVATE test_support GTest::gmock_main)
set_source_files_properties(device/codegen_test.cc PROPERTIES
  INCLUDE_DIRECTORIES "${CUDAToolkit_INCLUDE_DIRS}")
add_library(fake_nvml MODULE support/fake_nvml.cc)
add_dependencies(engine_tests fake_nvml)
set_source_files_properties(device/readings_test.cc PROPERTIES
  COMPILE_DEFINITIONS FAKE_NVML="$<TARGET_FILE:fake_nvml>" SKIP_PRECOMPILE_HEADERS ON)
add_library(visible_locks OBJECT support/visible_locks.cc)
target_link_libraries(visible_locks PRIVATE gpuferry_core)
add_library(mutex_destructor OBJECT support/mutex_destructor.cc)
target_link_libraries(mutex_destructor PRIVATE gpuferry_core)
if(GPUFERRY_SANITIZE STREQUAL thread)
  target_link_libraries(engine_tests PRIVATE visible_locks mutex_destructor)

  # The client's threads, with the daemons in processes of their own. It has no visible locks: the
  # client uses the standard library's, and gRPC's headers share Abseil's with its library.
  add_executable(fleet_tests client/routing/router_test.cc support/daemon_process.cc)
  target_link_libraries(fleet_tests PRIVATE
    test_support mutex_destructor gpuferry_client absl::check GTest::gmock_main)
  set_target_properties(fleet_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fleet)

  # The libraries of Abseil and gRPC must keep their own locks and uninstrumented hash tables.
  file(CONFIGURE OUTPUT private.map CONTENT "{ local: *absl*; };")
  foreach(program engine_tests fleet_tests)
    target_link_options(${program} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/private.map)
  endforeach()
endif()

add_executable(service_tests
  client/docs_test.cc
  client/ops/expression_test.cc
  client/ops/faults_test.cc
  client/ops/operands_test.cc
  client/ops/program_test.cc
  client/ops/resident_steps_test.cc
  client/ops/transfers_and_fma_test.cc
  client/routing/router_test.cc
  client/routing/silence_test.cc
  client/transport/address_test.cc
  client/transport/shared_memory_test.cc
  client/verdict_test.cc
  proto/shared_test.cc
  support/daemon_process.cc
  support/delay_relay.cc)
target_link_libraries(service_tests PRIVATE test_support gpuferry_rpc gpuferry_cli GTest::gmock_main)
add_dependencies(service_tests gpuferryd)
set_source_files_properties(client/transport/address_test.cc PROPERTIES
  COMPILE_DEFINITIONS ADDRESS_CASES="${CMAKE_CURRENT_SOURCE_DIR}/addresses.json" SKIP_PRECOMPILE_HEADERS ON)

# The stamp follows the page, but the .inc only its code, so editing prose compiles nothing.
foreach(page README.md docs/expressions.md docs/sessions.md docs/shared-memory.md)
  cmake_path(GET page STEM name)
  set(inc ${PROJECT_BINARY_DIR}/generated/docs/${name}.inc)
  add_custom_command(
    OUTPUT ${inc}.stamp
    BYPRODUCTS ${inc}
    COMMAND ${CMAKE_COMMAND} -DPAGE=${PROJECT_SOURCE_DIR}/${page} -DINC=${inc}
            -P ${CMAKE_CURRENT_SOURCE_DIR}/client/extract_example.cmake
    DEPENDS ${PROJECT_SOURCE_DIR}/${page} client/extract_example.cmake
    VERBATIM)
  target_sources(service_tests PRIVATE ${inc}.stamp)
endforeach()

foreach(suite engine_tests service_tests)
  gtest_discover_tests(${suite} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
endforeach()

# Only so that they keep compiling; scripts/fuzz links them.
add_library(fuzz_targets OBJECT
  fuzz/chunk_codec_fuzz.cc fuzz/expression_fuzz.cc fuzz/frames_fuzz.cc
  fuzz/local_socket_fuzz.cc fuzz/npy_fuzz.cc)
target_link_libraries(fuzz_targets PRIVATE gpuferry_expr gpuferry_cli)

# The end-to-end tests speak to the daemon through stock Python stubs.
set(stubs ${PROJECT_BINARY_DIR}/python)
add_custom_command(
  OUTPUT ${stubs}/gpuferry/v1/gpuferry_pb2.py
  COMMAND ${CMAKE_COMMAND} -E make_directory ${stubs}
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR}/proto --python_out ${stubs} --grpc_out ${stubs}
          --plugin protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_python_plugin>
          gpuferry/v1/gpuferry.proto
  DEPENDS ${PROJECT_SOURCE_DIR}/proto/gpuferry/v1/gpuferry.proto
  VERBATIM)
add_custom_target(python_stubs ALL DEPENDS ${stubs}/gpuferry/v1/gpuferry_pb2.py)

add_executable(client_bench bench/client_bench.cc bench/expression_cases.cc bench/raw_tcp.cc support/delay_relay.cc)
target_include_directories(client_bench PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(client_bench
  PRIVATE gpuferry_client CLI11::CLI11 absl::check)

add_executable(cuda_bench bench/cuda_bench.cu)

gpuferry_precompile(core test_support engine_tests)
gpuferry_precompile(wire service_tests client_bench fuzz_targets)
