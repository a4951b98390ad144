#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "prometheus/exposer.h"

#include "gpuferry/wire/address.h"
#include "server/engine/engine.h"
#include "server/rpc/admission.h"
#include "server/rpc/auth/security.h"
#include "server/rpc/call_log.h"

namespace gpuferry::server {

// Serves /metrics for Prometheus. docs/monitoring.md lists them.
class MetricsServer {
 public:
  // They must outlive the server.
  struct Sources {
    Engine& engine;
    const Admission& admission;
    const Security& security;
    const CallLog& calls;
    bool by_identity;
  };

  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(const Address& address,
                                                              const Sources& sources);

  // With the port that was chosen.
  const Address& address() const { return address_; }

 private:
  Address address_;
  std::shared_ptr<prometheus::Collectable> collector_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace gpuferry::server
