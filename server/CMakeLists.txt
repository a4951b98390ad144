add_library(gpuferry_expr
  expr/builder.cc
  expr/checker.cc
  expr/integer.cc
  expr/interpreter.cc
  expr/lexer.cc
  expr/parser.cc
  expr/promotion.cc
  expr/python_numbers.cc
  expr/value.cc)
target_include_directories(gpuferry_expr PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(gpuferry_expr PUBLIC gpuferry_core absl::inlined_vector)
# NumPy rounds a * b + c twice.
target_compile_options(gpuferry_expr PRIVATE -ffp-contract=off -fno-math-errno)

foreach(header ../proto/gpuferry/float16.h expr/operations.h device/cuda/expression_loops.h)
  cmake_path(GET header STEM name)
  file(READ ${header} ${name})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
endforeach()
configure_file(device/cuda/headers.h.in ${PROJECT_BINARY_DIR}/generated/server/device/cuda/headers.h @ONLY)

add_library(gpuferry_kernels OBJECT device/cuda/kernels.cu)
target_include_directories(gpuferry_kernels PRIVATE ${PROJECT_SOURCE_DIR})

add_library(gpuferry_device
  device/cpu/cpu_device.cc
  device/cpu/cpu_kernels.cc
  device/cuda/codegen.cc
  device/cuda/context.cc
  device/cuda/cuda_device.cc
  device/cuda/cuda_stream.cc
  device/cuda/diagnosis.cc
  device/cuda/expression_kernel.cc
  device/cuda/pcie_link.cc
  device/host_memory.cc
  device/watchdog.cc)
target_include_directories(gpuferry_device PUBLIC ${PROJECT_SOURCE_DIR})
# The static runtime opens the driver on demand, so the daemon also starts without one.
target_link_libraries(gpuferry_device
  PUBLIC gpuferry_expr PRIVATE gpuferry_kernels CUDA::cudart_static CUDA::nvrtc)

add_library(gpuferry_engine
  engine/allocator.cc
  engine/benchmark_turn.cc
  engine/buffer_table.cc
  engine/engine.cc
  engine/job.cc
  engine/kernel_cache.cc
  engine/overlap_benchmark.cc
  engine/pipeline.cc
  engine/staging_pool.cc
  engine/transfer_benchmark.cc
  engine/turns.cc)
target_link_libraries(gpuferry_engine PUBLIC gpuferry_device absl::check absl::flat_hash_map absl::log)

set(standard ${PROJECT_BINARY_DIR}/generated/server/rpc)
add_custom_command(
  OUTPUT ${standard}/health.pb.h ${standard}/health.pb.cc
         ${standard}/reflection.pb.h ${standard}/reflection.pb.cc
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${PROJECT_BINARY_DIR}/generated
          server/rpc/health.proto server/rpc/reflection.proto
  DEPENDS rpc/health.proto rpc/reflection.proto
  VERBATIM)
set_source_files_properties(${standard}/health.pb.cc ${standard}/reflection.pb.cc
  PROPERTIES COMPILE_OPTIONS -w)

find_package(OpenSSL 3 REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
add_library(gpuferry_rpc
  ${standard}/health.pb.cc
  ${standard}/reflection.pb.cc
  janitor.cc
  logging.cc
  rpc/benchmarks.cc
  rpc/call_log.cc
  rpc/certificates.cc
  rpc/computation.cc
  rpc/evaluate.cc
  rpc/evaluate_stream.cc
  rpc/fma.cc
  rpc/gate.cc
  rpc/link_watch.cc
  rpc/listen.cc
  rpc/local_server.cc
  rpc/metrics.cc
  rpc/number_lists.cc
  rpc/operands.cc
  rpc/reflection.cc
  rpc/result.cc
  rpc/security.cc
  rpc/server.cc
  rpc/service.cc
  rpc/stream_call.cc
  rpc/stream_job.cc
  rpc/stream_server.cc
  rpc/tokens.cc
  rpc/transfers.cc
  supervise.cc)
target_link_libraries(gpuferry_rpc
  PUBLIC gpuferry_engine gpuferry_wire prometheus-cpp::pull
  PRIVATE absl::log_initialize OpenSSL::SSL)

add_executable(gpuferryd flags.cc main.cc)
target_link_libraries(gpuferryd PRIVATE gpuferry_rpc CLI11::CLI11)
gpuferry_install_program(gpuferryd)

gpuferry_precompile(core gpuferry_device gpuferry_engine)
gpuferry_precompile(wire gpuferry_rpc gpuferryd)
