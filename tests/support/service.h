#pragma once

#include <memory>
#include <optional>

#include "gpuferry/client.h"
#include "gpuferry/wire/address.h"
#include "server/rpc/server.h"
#include "tests/support/backend.h"
#include "tests/support/faulty_device.h"

namespace gpuferry {

// A server in this process, and a client that reaches it over loopback TCP.
class ServiceTest : public BackendTest {
 protected:
  // The one that all calls take, whatever the transport.
  static Transport carrier() {
    return GetParam().ends_with("_direct") ? Transport::kDirect : Transport::kGrpc;
  }

  void Start(const server::Engine::Options& engine = {.pinned_pool_bytes = 16 * kMiB},
             server::Server::Options options = {}) {
    engine_ = server::Engine::Create(InjectFaults(std::move(device_), faults_), engine).value();
    options.listen = {*Address::Parse("127.0.0.1:0")};
    options.service.accepts_direct = carrier() == Transport::kDirect;
    server_ = server::Server::Start(*engine_, options).value();
    client_ = Connect();
  }

  Client Connect(int connections = 8) const {
    return Client::Connect({.address = server_->addresses()[0].ToString(),
                            .connections = connections,
                            .connect_timeout = absl::Seconds(30),
                            .transport = transport_,
                            .retry_time = absl::Milliseconds(20)})
        .value();
  }

  bool EverythingIsBack() const {
    return Eventually([this] {
      return server_->open_calls() == 0 && engine_->pool().slots_in_use() == 0 &&
             engine_->allocator().device_budget().used() == 0 &&
             engine_->allocator().host_budget().used() == 0 && engine_->buffers().count() == 0;
    });
  }

  void TearDown() override {
    client_.reset();  // It may hold a ring.
    if (server_) {
      EXPECT_TRUE(EverythingIsBack());
    }
  }

  template <typename T>
  std::vector<T> Fetch(const BufferInfo& buffer) const {
    std::vector<T> values(buffer.spec.ElementCount());
    EXPECT_OK(client_->Download(buffer, values));
    return values;
  }

  Transport transport_ = carrier();
  Faults faults_;
  std::unique_ptr<server::Engine> engine_;
  std::unique_ptr<server::Server> server_;
  std::optional<Client> client_;
};

#define ON_BACKENDS_AND_CARRIERS(suite) \
  ON_BACKENDS(suite, "cpu_direct", "cpu_grpc", "cuda_direct", "cuda_grpc")

}  // namespace gpuferry
