# What both ends share. gpuferry_core has no gRPC or Protobuf in it, so the engine can use it.
set(generated ${PROJECT_BINARY_DIR}/generated)
configure_file(gpuferry/version.h.in ${generated}/gpuferry/version.h)

add_library(gpuferry_core
  gpuferry/array.cc
  gpuferry/base/cgroup.cc
  gpuferry/base/cpus.cc
  gpuferry/base/credential_file.cc
  gpuferry/base/local_socket.cc
  gpuferry/measuring.cc
  gpuferry/number.cc
  gpuferry/base/reduction.cc
  gpuferry/statistics.cc
  gpuferry/base/text.cc)
target_include_directories(gpuferry_core PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
target_include_directories(gpuferry_core SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
target_compile_features(gpuferry_core PUBLIC cxx_std_20)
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
  ${stem}.pb.cc ${stem}.grpc.pb.cc gpuferry/wire/chunk_codec.cc gpuferry/wire/transport.cc gpuferry/wire/conversions.cc)
target_link_libraries(gpuferry_wire PUBLIC gpuferry_core gRPC::grpc++ protobuf::libprotobuf)

gpuferry_install_library(core)
gpuferry_install_library(wire)
# What the client's own headers include, and the protocol.
install(FILES
  gpuferry/array.h
  gpuferry/buffer_info.h
  gpuferry/measuring.h
  gpuferry/number.h
  gpuferry/statistics.h
  gpuferry/timing.h
  ${generated}/gpuferry/version.h
  DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/gpuferry COMPONENT development)
install(FILES ${stem}.pb.h ${stem}.grpc.pb.h
  DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/gpuferry/v1 COMPONENT development)
install(FILES gpuferry/v1/gpuferry.proto
  DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/gpuferry/v1 COMPONENT runtime)
