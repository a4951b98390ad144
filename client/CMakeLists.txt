add_library(gpuferry_client
  cpp/src/buffer.cc
  cpp/src/client.cc
  cpp/src/ops/benchmarks.cc
  cpp/src/ops/bound_expression.cc
  cpp/src/ops/compute.cc
  cpp/src/ops/map.cc
  cpp/src/ops/map_workers.cc
  cpp/src/ops/operands.cc
  cpp/src/ops/program.cc
  cpp/src/ops/session.cc
  cpp/src/ops/transfers.cc
  cpp/src/ops/whole_arrays.cc
  cpp/src/ops/work.cc
  cpp/src/routing/daemon_connection.cc
  cpp/src/routing/lease_keeper.cc
  cpp/src/routing/membership.cc
  cpp/src/routing/router.cc
  cpp/src/transport/call_context.cc
  cpp/src/transport/carrier.cc
  cpp/src/transport/credentials.cc
  cpp/src/transport/direct/dial.cc
  cpp/src/transport/direct/direct_calls.cc
  cpp/src/transport/direct/direct_carrier.cc
  cpp/src/transport/endpoint.cc
  cpp/src/transport/grpc/grpc_calls.cc
  cpp/src/transport/grpc/grpc_carrier.cc
  cpp/src/transport/shm/shared_slot_pool.cc
  cpp/src/transport/shm/shm_session.cc)
add_library(gpuferry::client ALIAS gpuferry_client)
target_include_directories(gpuferry_client
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/cpp/include> PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(gpuferry_client PUBLIC gpuferry_wire)
gpuferry_precompile(wire gpuferry_client)
gpuferry_install_library(client)
install(DIRECTORY cpp/include/ TYPE INCLUDE COMPONENT development)

if(NOT GPUFERRY_BUILD_CLI)
  return()
endif()

# The parts of the CLI that have tests of their own.
add_library(gpuferry_cli
  cli/io/array_file.cc
  cli/io/file_format.cc
  cli/io/files.cc
  cli/io/list_text.cc
  cli/io/npy.cc
  cli/io/numbers.cc
  cli/io/pasted_text.cc
  cli/report/verdict.cc)
target_include_directories(gpuferry_cli PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(gpuferry_cli PUBLIC gpuferry_client nlohmann_json::nlohmann_json)

add_executable(gpuferry
  cli/commands/bench_command.cc
  cli/commands/bench_together.cc
  cli/commands/buffer_commands.cc
  cli/commands/check_command.cc
  cli/commands/destination.cc
  cli/commands/eval_command.cc
  cli/commands/eval_each.cc
  cli/commands/fma_command.cc
  cli/commands/identity_commands.cc
  cli/commands/info_command.cc
  cli/commands/operands.cc
  cli/commands/overlap_command.cc
  cli/commands/program_text.cc
  cli/commands/servers.cc
  cli/completion.cc
  cli/main.cc
  cli/report/baseline.cc
  cli/report/bench_html.cc
  cli/report/bench_report.cc
  cli/report/fleet_html.cc
  cli/report/fleet_report.cc
  cli/report/html.cc
  cli/report/output.cc
  cli/report/progress_bar.cc
  cli/report/readings.cc
  cli/shell.cc)
target_link_libraries(gpuferry PRIVATE gpuferry_cli CLI11::CLI11)
gpuferry_precompile(wire gpuferry_cli gpuferry)

gpuferry_install_program(gpuferry)
if(NOT CMAKE_CROSSCOMPILING)
  gpuferry_install_completion(bash bash-completion/completions/gpuferry)
  gpuferry_install_completion(zsh zsh/site-functions/_gpuferry)
  gpuferry_install_completion(fish fish/vendor_completions.d/gpuferry.fish)
endif()
