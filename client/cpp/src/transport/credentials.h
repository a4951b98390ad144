#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"

#include "gpuferry/options.h"
#include "gpuferry/timing.h"
#include "gpuferry/wire/address.h"

namespace gpuferry {

// A client's certificates and token, which follow their files. Thread-safe.
class Credentials {
 public:
  struct Snapshot {
    bool operator==(const Snapshot&) const = default;

    std::string authorization;  // the header's value, or empty
    std::string ca;             // in PEM form, like the next two
    std::string certificate;
    std::string key;
  };

  // Fills in `given` from the environment, and reads the files.
  static absl::StatusOr<std::shared_ptr<Credentials>> Load(ClientSecurity given,
                                                           bool with_token = true);

  explicit Credentials(ClientSecurity settings) : settings_(std::move(settings)) {}

  // At most a second old, unless a file has become unusable. It is replaced only on a change.
  std::shared_ptr<const Snapshot> Current();

  // Refuses to send a token where others could read it, or to go without TLS that was asked for.
  absl::Status CheckFitFor(const Address& address) const;
  bool tls() const { return !settings_.tls_ca.empty(); }
  const std::string& server_name() const { return settings_.tls_server_name; }

 private:
  absl::Status Read();

  const ClientSecurity settings_;
  std::mutex mutex_;
  std::shared_ptr<const Snapshot> current_;
  Stopwatch age_;
};

}  // namespace gpuferry
