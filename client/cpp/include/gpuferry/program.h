#pragma once

// Array programs: what Client::EvaluateProgram gives, and sessions. See docs/sessions.md.

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "gpuferry/expression.h"
#include "gpuferry/options.h"
#include "gpuferry/v1/gpuferry.pb.h"

namespace gpuferry {

// An array in this process, with memory of its own.
struct OwnedArray {
  // Empty unless T is its dtype.
  template <typename T>
  std::span<const T> values() const {
    if (DtypeOf<T>() != spec.dtype) return {};
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }
  operator Input() const { return {spec, bytes}; }

  ArraySpec spec;
  std::vector<std::byte> bytes;
};

template <typename Array>
struct Results {
  std::vector<Array> arrays;  // one for each item of a tuple, or else one
  bool is_tuple = false;
};

// Statements that run in order on one daemon, with names that persist. Destroying it frees them.
// It may outlive its Client. Not thread-safe.
//
// A statement that is refused fails the next call that waits, once, with "statement S, line L,
// column C: " and the cause; so does each fetch of what it would have written. The session goes on.
// It ends if its connection breaks, or if a call is cancelled or runs out of time while it waits
// for the statements. Every call then fails, saying that the arrays are lost.
class ArraySession {
 public:
  ArraySession(ArraySession&& other) noexcept;
  ArraySession& operator=(ArraySession&& other) noexcept;
  ~ArraySession();

  // Binds the arguments, which may be changed or dropped afterwards, and queues the statements. It
  // waits only if the daemon is far behind, or if an argument is a buffer or a large array. A
  // buffer is not copied, so a later write to it shows in the session.
  absl::Status Run(const std::string& statements, const Arguments& arguments = {},
                   const CallOptions& options = {});
  absl::Status Bind(const Arguments& arguments, const CallOptions& options = {}) {
    return Run("", arguments, options);
  }

  // Waits for the value of an expression, such as "x" or "x[0], sum(y)".
  absl::StatusOr<Results<OwnedArray>> Fetch(const std::string& expression,
                                            const CallOptions& options = {});
  // The buffers outlive the session. One may share its memory with the name that was fetched.
  absl::StatusOr<Results<Buffer>> FetchToBuffers(const std::string& expression,
                                                 const CallOptions& options = {});
  // Computes what is pending, and gives the kernels that did it. A fetch has CallOptions::plan.
  absl::StatusOr<std::vector<v1::PlanStep>> Explain(const CallOptions& options = {});

 private:
  friend class Client;
  class Stream;
  explicit ArraySession(std::unique_ptr<Stream> stream);

  std::unique_ptr<Stream> stream_;
};

}  // namespace gpuferry
