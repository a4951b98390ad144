file(GLOB_RECURSE expr CONFIGURE_DEPENDS expr/*.cc)
add_library(gpuferry_expr ${expr})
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

file(GLOB_RECURSE kernels CONFIGURE_DEPENDS device/*.cu)
add_library(gpuferry_kernels OBJECT ${kernels})
target_include_directories(gpuferry_kernels PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/proto)
target_link_libraries(gpuferry_kernels PRIVATE absl::config)
# NumPy rounds a * b + c twice.
target_compile_options(gpuferry_kernels PRIVATE --fmad=false)

file(GLOB_RECURSE device CONFIGURE_DEPENDS device/*.cc)
add_library(gpuferry_device ${device})
target_include_directories(gpuferry_device PUBLIC ${PROJECT_SOURCE_DIR})
# The static runtime opens the driver on demand, so the daemon also starts without one.
target_link_libraries(gpuferry_device
  PUBLIC gpuferry_expr PRIVATE gpuferry_kernels absl::linked_hash_map absl::log CUDA::cudart_static CUDA::nvrtc)

file(GLOB_RECURSE engine CONFIGURE_DEPENDS engine/*.cc)
add_library(gpuferry_engine ${engine})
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

find_package(OpenSSL 3 REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
add_library(gpuferry_rpc
  ${health}.pb.cc
  ${reflection}.pb.cc
  janitor.cc
  logging.cc
  rpc/admission.cc
  rpc/auth/certificates.cc
  rpc/auth/security.cc
  rpc/auth/tokens.cc
  rpc/call_log.cc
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
  rpc/handlers/server_info.cc
  rpc/handlers/stream_job.cc
  rpc/handlers/transfers.cc
  rpc/listen.cc
  rpc/method_table.cc
  rpc/monitoring/metrics.cc
  rpc/server.cc
  rpc/shm/shm_server.cc
  supervise.cc)
target_link_libraries(gpuferry_rpc
  PUBLIC gpuferry_engine gpuferry_wire prometheus-cpp::pull
  PRIVATE absl::log_initialize OpenSSL::SSL)

add_executable(gpuferryd flags.cc main.cc)
target_link_libraries(gpuferryd PRIVATE gpuferry_rpc CLI11::CLI11)
gpuferry_install_program(gpuferryd)

# GCC takes the unused part of an InlinedVector for a variable that is read before it is set.
foreach(target gpuferry_expr gpuferry_engine)
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
endforeach()

gpuferry_precompile(core gpuferry_expr gpuferry_device gpuferry_engine)
gpuferry_precompile(wire gpuferry_rpc gpuferryd)
