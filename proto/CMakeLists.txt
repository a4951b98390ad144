# What both ends share. gpuferry_core has no gRPC or Protobuf in it, so the engine can use it.
set(generated ${PROJECT_BINARY_DIR}/generated)
configure_file(gpuferry/version.h.in ${generated}/gpuferry/version.h)

add_library(gpuferry_core
  gpuferry/array.cc
  gpuferry/cpus.cc
  gpuferry/local_socket.cc
  gpuferry/measuring.cc
  gpuferry/number.cc
  gpuferry/reduction.cc
  gpuferry/statistics.cc
  gpuferry/text.cc)
target_include_directories(gpuferry_core PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(gpuferry_core SYSTEM PUBLIC ${generated})
target_link_libraries(gpuferry_core
  PUBLIC absl::statusor absl::strings absl::str_format absl::time absl::synchronization
         Threads::Threads)

set(stem ${generated}/gpuferry/v1/gpuferry)
add_custom_command(
  OUTPUT ${stem}.pb.h ${stem}.pb.cc ${stem}.grpc.pb.h ${stem}.grpc.pb.cc
  COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out ${generated}
          --grpc_out ${generated} --plugin protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>
          gpuferry/v1/gpuferry.proto
  DEPENDS gpuferry/v1/gpuferry.proto
  VERBATIM)
set_source_files_properties(${stem}.pb.cc ${stem}.grpc.pb.cc PROPERTIES COMPILE_OPTIONS -w)

add_library(gpuferry_wire
  ${stem}.pb.cc ${stem}.grpc.pb.cc gpuferry/chunk_codec.cc gpuferry/transport.cc gpuferry/wire.cc)
target_link_libraries(gpuferry_wire PUBLIC gpuferry_core gRPC::grpc++ protobuf::libprotobuf)
