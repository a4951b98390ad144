# What both ends share. gpuferry_core has no gRPC or Protobuf in it, so the engine can use it.
set(generated ${PROJECT_BINARY_DIR}/generated)
configure_file(gpuferry/version.h.in ${generated}/gpuferry/version.h)

add_library(gpuferry_core
  gpuferry/array.cc
  gpuferry/base/cgroup.cc
  gpuferry/base/cpus.cc
  gpuferry/base/credential_file.cc
  gpuferry/base/dtype_spelling.cc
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

# The client's copy of the health messages has a package of its own, so that it cannot clash with
# a copy in the program that links it.
file(READ gpuferry/wire/health.proto health)
string(REPLACE "package grpc.health.v1" "package gpuferry.health" health "${health}")
file(CONFIGURE OUTPUT ${generated}/gpuferry/wire/client_health.proto CONTENT "${health}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS gpuferry/wire/health.proto)
set(health ${generated}/gpuferry/wire/client_health)
add_custom_command(
  OUTPUT ${health}.pb.h ${health}.pb.cc
  COMMAND protobuf::protoc -I ${generated} --cpp_out ${generated} gpuferry/wire/client_health.proto
  DEPENDS ${health}.proto
  VERBATIM)
set_source_files_properties(${health}.pb.cc PROPERTIES COMPILE_OPTIONS -w)

add_library(gpuferry_wire
  ${health}.pb.cc
  ${stem}.pb.cc
  ${stem}.grpc.pb.cc
  gpuferry/wire/address.cc
  gpuferry/wire/chunk_codec.cc
  gpuferry/wire/conversions.cc
  gpuferry/wire/direct/frame.cc
  gpuferry/wire/direct/frame_socket.cc
  gpuferry/wire/direct/socket.cc
  gpuferry/wire/direct/tls.cc
  gpuferry/wire/grpc_types.cc
  gpuferry/wire/transport.cc)
target_link_libraries(gpuferry_wire
  PUBLIC gpuferry_core absl::cord gRPC::grpc++ OpenSSL::SSL protobuf::libprotobuf)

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
