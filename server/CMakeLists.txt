add_library(gpuferry_expr
  expr/checker.cc
  expr/functions/arrays/creation.cc
  expr/functions/arrays/data_types.cc
  expr/functions/arrays/joining.cc
  expr/functions/arrays/random.cc
  expr/functions/arrays/repetition.cc
  expr/functions/arrays/views.cc
  expr/functions/builtins.cc
  expr/functions/formulas.cc
  expr/functions/idioms.cc
  expr/functions/indexing.cc
  expr/functions/linalg/einsum.cc
  expr/functions/linalg/factorizations.cc
  expr/functions/linalg/fft.cc
  expr/functions/linalg/linalg.cc
  expr/functions/linalg/matmul.cc
  expr/functions/linalg/matrices.cc
  expr/functions/linalg/norms.cc
  expr/functions/linalg/products.cc
  expr/functions/ordering/searching.cc
  expr/functions/ordering/sets.cc
  expr/functions/ordering/sorting.cc
  expr/functions/reductions.cc
  expr/functions/selection.cc
  expr/functions/statistics/cumulative.cc
  expr/functions/statistics/histograms.cc
  expr/functions/statistics/moments.cc
  expr/functions/statistics/quantiles.cc
  expr/graph/graph.cc
  expr/graph/layout.cc
  expr/graph/program_error.cc
  expr/interpreter.cc
  expr/syntax/lexer.cc
  expr/syntax/parser.cc
  expr/syntax/simple_text.cc
  expr/trace/arguments.cc
  expr/trace/calls.cc
  expr/trace/conversion.cc
  expr/trace/names.cc
  expr/trace/object.cc
  expr/trace/registry.cc
  expr/trace/tracer.cc
  expr/typing/builder.cc
  expr/typing/composites.cc
  expr/typing/elementwise.cc
  expr/typing/integer.cc
  expr/typing/parameters.cc
  expr/typing/promotion.cc
  expr/typing/python_numbers.cc
  expr/value.cc)
target_include_directories(gpuferry_expr PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(gpuferry_expr PUBLIC gpuferry_core absl::flat_hash_map absl::inlined_vector)
# NumPy rounds a * b + c twice.
target_compile_options(gpuferry_expr PRIVATE -ffp-contract=off)
set_source_files_properties(expr/interpreter.cc PROPERTIES
  COMPILE_OPTIONS -fno-math-errno SKIP_PRECOMPILE_HEADERS ON)
set_source_files_properties(device/cpu/primitives/block_reducer.cc device/cpu/primitives/scan.cc
  PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

# The headers that NVRTC needs are built into the daemon.
foreach(header proto/gpuferry/base/float16.h server/expr/operations.h
        server/expr/operations/complex.h server/expr/operations/real.h
        server/device/cuda/loops/kernel/access.h server/device/cuda/loops/kernel/parameters.h
        server/device/cuda/loops/kernel/skeletons.h server/device/cuda/loops/kernel/totals.h)
  file(READ ${PROJECT_SOURCE_DIR}/${header} text)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${header})
  string(REGEX REPLACE "^proto/" "" header ${header})
  string(APPEND header_names "\"${header}\", ")
  string(APPEND header_texts "R\"header(${text})header\", ")
endforeach()
configure_file(device/cuda/loops/headers.h.in
  ${PROJECT_BINARY_DIR}/generated/server/device/cuda/loops/headers.h @ONLY)

add_library(gpuferry_kernels OBJECT
  device/cuda/kernels.cu
  device/cuda/loops/kernel/interpreter.cu
  device/cuda/routines/radix_sort.cu
  device/cuda/routines/scan_kernels.cu
  device/cuda/routines/sort_kernels.cu)
target_include_directories(gpuferry_kernels PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/proto)
target_link_libraries(gpuferry_kernels PRIVATE absl::config)
# NumPy rounds a * b + c twice.
target_compile_options(gpuferry_kernels PRIVATE --fmad=false)

add_library(gpuferry_device
  device/cpu/cpu_device.cc
  device/cpu/cpu_kernels.cc
  device/cpu/cpu_stream.cc
  device/cpu/libraries/factorizations.cc
  device/cpu/libraries/fourier.cc
  device/cpu/libraries/libraries.cc
  device/cpu/libraries/openblas.cc
  device/cpu/libraries/products.cc
  device/cpu/primitives/block_access.cc
  device/cpu/primitives/block_reducer.cc
  device/cpu/primitives/loop_interpreter.cc
  device/cpu/primitives/scan.cc
  device/cpu/primitives/sort.cc
  device/cpu/primitives/tiling.cc
  device/cuda/context.cc
  device/cuda/cuda_device.cc
  device/cuda/cuda_stream.cc
  device/cuda/diagnosis.cc
  device/cuda/libraries/factorizations.cc
  device/cuda/libraries/fourier.cc
  device/cuda/libraries/handle_pool.cc
  device/cuda/libraries/libraries.cc
  device/cuda/libraries/products.cc
  device/cuda/libraries/solver.cc
  device/cuda/loops/arrangement.cc
  device/cuda/loops/launches.cc
  device/cuda/loops/loop_cache.cc
  device/cuda/loops/loop_runner.cc
  device/cuda/loops/lowered_loop.cc
  device/cuda/loops/matrix_vector.cc
  device/cuda/loops/nvrtc.cc
  device/cuda/loops/script.cc
  device/cuda/loops/source.cc
  device/cuda/pcie_link.cc
  device/cuda/right_of_way.cc
  device/cuda/routines/scan.cc
  device/cuda/routines/sort.cc
  device/host_memory.cc
  device/libraries/product_pieces.cc
  device/libraries/shared_library.cc
  device/numa.cc
  device/nvml.cc
  device/watchdog.cc)
target_include_directories(gpuferry_device PUBLIC ${PROJECT_SOURCE_DIR})
# The static runtime opens the driver on demand, so the daemon also starts without one.
target_link_libraries(gpuferry_device
  PUBLIC gpuferry_expr PRIVATE gpuferry_kernels absl::linked_hash_map absl::log CUDA::cudart_static)

add_library(gpuferry_engine
  engine/bench/benchmark_turn.cc
  engine/bench/overlap_benchmark.cc
  engine/bench/transfer_benchmark.cc
  engine/engine.cc
  engine/exec/bulk_scheduler.cc
  engine/exec/gpu_scheduler.cc
  engine/exec/job.cc
  engine/exec/kernel_cache.cc
  engine/exec/pipeline.cc
  engine/memory/allocator.cc
  engine/memory/buffer_table.cc
  engine/memory/staging_pool.cc
  engine/program/array_session.cc
  engine/program/block_pool.cc
  engine/program/executor.cc
  engine/program/fusion.cc
  engine/program/loop_axes.cc
  engine/program/loop_builder.cc
  engine/program/planner.cc
  engine/program/session_table.cc
  engine/program/verdict.cc
  engine/quota/accounts.cc
  engine/sensors.cc)
target_link_libraries(gpuferry_engine PUBLIC gpuferry_device absl::check absl::flat_hash_map
  absl::flat_hash_set absl::linked_hash_map absl::log)

set(health ${PROJECT_BINARY_DIR}/generated/gpuferry/wire/health)
set(reflection ${PROJECT_BINARY_DIR}/generated/server/rpc/grpc/reflection)
add_custom_command(
  OUTPUT ${health}.pb.h ${health}.pb.cc ${reflection}.pb.h ${reflection}.pb.cc
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR}/proto -I ${PROJECT_SOURCE_DIR}
          --cpp_out ${PROJECT_BINARY_DIR}/generated
          gpuferry/wire/health.proto server/rpc/grpc/reflection.proto
  DEPENDS ../proto/gpuferry/wire/health.proto rpc/grpc/reflection.proto
  VERBATIM)
set_source_files_properties(${health}.pb.cc ${reflection}.pb.cc PROPERTIES COMPILE_OPTIONS -w)

find_package(prometheus-cpp CONFIG REQUIRED)
add_library(gpuferry_rpc
  ${health}.pb.cc
  ${reflection}.pb.cc
  janitor.cc
  logging.cc
  rpc/acceptor.cc
  rpc/admission.cc
  rpc/auth/certificates.cc
  rpc/auth/limits_file.cc
  rpc/auth/security.cc
  rpc/auth/tokens.cc
  rpc/call_log.cc
  rpc/direct/direct_connection.cc
  rpc/direct/direct_server.cc
  rpc/direct/direct_stream.cc
  rpc/direct/link.cc
  rpc/dispatched_call.cc
  rpc/grpc/grpc_metadata.cc
  rpc/grpc/grpc_server.cc
  rpc/grpc/grpc_stream.cc
  rpc/grpc/link_watch.cc
  rpc/grpc/reflection.cc
  rpc/grpc/stream_server.cc
  rpc/grpc/unary_service.cc
  rpc/handlers/benchmarks.cc
  rpc/handlers/buffers.cc
  rpc/handlers/compute/computation.cc
  rpc/handlers/compute/compute.cc
  rpc/handlers/compute/evaluate_stream.cc
  rpc/handlers/program/evaluate_program.cc
  rpc/handlers/program/program_io.cc
  rpc/handlers/program/session_stream.cc
  rpc/handlers/compute/fma_stream.cc
  rpc/handlers/compute/number_lists.cc
  rpc/handlers/compute/operands.cc
  rpc/handlers/compute/result.cc
  rpc/handlers/identities.cc
  rpc/handlers/server_info.cc
  rpc/handlers/stream_job.cc
  rpc/handlers/transfers.cc
  rpc/listen.cc
  rpc/lobby.cc
  rpc/method_table.cc
  rpc/monitoring/metrics.cc
  rpc/server.cc
  rpc/shm/shm_server.cc
  supervise.cc)
target_link_libraries(gpuferry_rpc
  PUBLIC gpuferry_engine gpuferry_wire prometheus-cpp::pull
  PRIVATE absl::log_initialize)

add_executable(gpuferryd flags.cc main.cc)
target_link_libraries(gpuferryd PRIVATE gpuferry_rpc CLI11::CLI11)
gpuferry_install_program(gpuferryd)

# GCC takes the unused part of an InlinedVector for a variable that is read before it is set.
foreach(target gpuferry_expr gpuferry_engine)
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
endforeach()

gpuferry_precompile(core gpuferry_expr gpuferry_device gpuferry_engine)
gpuferry_precompile(wire gpuferry_rpc gpuferryd)
