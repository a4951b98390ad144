# Most of a file's compile time goes into the standard library, Abseil and gRPC. Each of these two
# targets precompiles what its users include; the presets turn that on.
option(GPUFERRY_PRECOMPILE "Use precompiled headers" OFF)

# gpuferry_precompile(core|wire TARGET...)
function(gpuferry_precompile base)
  if(NOT GPUFERRY_PRECOMPILE)
    return()
  endif()
  if(NOT TARGET precompiled_${base})
    set(headers <algorithm> <chrono> <complex> <condition_variable> <deque> <filesystem>
        <functional> <iostream> <map> <mutex> <ranges> <span> <thread> <variant>
        <absl/container/flat_hash_map.h> <absl/status/statusor.h> <absl/strings/str_cat.h>
        <absl/strings/str_format.h> <absl/synchronization/mutex.h> <absl/time/clock.h>)
    if(base STREQUAL wire)
      list(APPEND headers <grpcpp/grpcpp.h> <gpuferry/v1/gpuferry.pb.h>)
    endif()
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/empty.cc CONTENT "")
    add_library(precompiled_${base} STATIC ${PROJECT_BINARY_DIR}/empty.cc)
    target_link_libraries(precompiled_${base} PRIVATE gpuferry_${base})
    target_precompile_headers(precompiled_${base} PRIVATE ${headers})
  endif()
  foreach(target ${ARGN})
    target_precompile_headers(${target} REUSE_FROM precompiled_${base})
  endforeach()
endfunction()
