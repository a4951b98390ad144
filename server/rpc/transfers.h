#pragma once

#include "absl/status/status.h"

#include "server/engine/engine.h"
#include "server/rpc/stream_call.h"

namespace gpuferry::server {

absl::Status ServeUpload(Engine& engine, StreamCall& call);
absl::Status ServeDownload(Engine& engine, StreamCall& call);

}  // namespace gpuferry::server
