#include "client/cpp/src/ops/whole_arrays.h"

#include <algorithm>
#include <new>

#include "client/cpp/src/ops/transfers.h"
#include "gpuferry/wire/conversions.h"

namespace gpuferry {

absl::Status CheckRunsPrograms(DaemonConnection& daemon, const CallOptions& options,
                               const absl::Status& why) {
  GF_ASSIGN_OR_RETURN(const uint32_t revision, daemon.Revision(options));
  if (revision > 0) return absl::OkStatus();
  const std::string too_old = TooOld(daemon) + " for array programs";
  return why.ok() ? absl::FailedPreconditionError(too_old)
                  : absl::Status(why.code(), absl::StrCat(why.message(), "; ", too_old));
}

absl::StatusOr<std::vector<Buffer>> Stage(DaemonConnection& daemon, CallContext& context,
                                          std::span<const Operand> arrays,
                                          google::protobuf::Map<std::string, v1::Operand>& named) {
  std::vector<Buffer> uploads;
  uint64_t room = 2 * kMiB;  // The rest of the message is for the text and the names.
  for (const Operand& array : arrays) {
    v1::Operand& proto = named[array.name];
    const uint64_t size = array.memory.size();
    if (array.in_buffer()) {
      proto.set_buffer_id(array.buffer_id);
    } else if (size <= room && !daemon.PrefersRing(size)) {
      room -= size;
      proto.set_dtype(ToProto(array.spec.dtype));
      SetShape(array.spec.shape, proto);
      proto.set_raw(std::string(AsChars(array.memory)));
      context.Advance(size);
    } else {
      GF_ASSIGN_OR_RETURN(uploads.emplace_back(),
                          UploadNew(daemon, context, array, MemoryKind::kDevice));
      proto.set_buffer_id(uploads.back().id());
    }
  }
  return uploads;
}

v1::ResultForm Returned::FormFor(const DaemonConnection& daemon) {
  return daemon.transport() == Transport::kShared ? v1::RESULT_FORM_NEW_BUFFER
                                                  : v1::RESULT_FORM_RAW_OR_NEW_BUFFER;
}

template <typename Response>
absl::StatusOr<Results<Returned>> Returned::From(DaemonConnection& daemon, Response& response,
                                                 const CallOptions& options) {
  Results<Returned> results = {.is_tuple = response.is_tuple()};
  auto made = response.buffers().begin();
  for (v1::Operand& proto : *response.mutable_results()) {
    Returned& result = results.arrays.emplace_back();
    if (!proto.buffer_id().empty() && made != response.buffers().end()) {
      GF_ASSIGN_OR_RETURN(result.buffer, daemon.Own(*made++));
      result.spec = result.buffer.info().spec;
      continue;
    }
    GF_ASSIGN_OR_RETURN(result.spec.dtype, FromProto(proto.dtype()));
    result.raw = std::move(*proto.mutable_raw());
    result.spec.shape.assign(proto.shape().begin(), proto.shape().end());
    if (proto.shape().empty() && !proto.zero_dim())
      result.spec.shape = {result.raw.size() / SizeOf(result.spec.dtype)};
    if (const auto size = result.spec.SizeBytes(); !size.ok() || *size != result.raw.size())
      return absl::DataLossError("the daemon sent a result that does not match its shape");
  }
  if (options.plan != nullptr) options.plan->assign(response.plan().begin(), response.plan().end());
  return results;
}

template absl::StatusOr<Results<Returned>> Returned::From(DaemonConnection&, v1::EvaluateResponse&,
                                                          const CallOptions&);
template absl::StatusOr<Results<Returned>> Returned::From(DaemonConnection&,
                                                          v1::RunSessionResponse&,
                                                          const CallOptions&);

absl::Status Returned::Read(DaemonConnection& daemon, CallContext& context,
                            std::span<std::byte> out) const {
  if (buffer.id().empty()) {
    std::ranges::copy(std::as_bytes(std::span(raw)), out.begin());
    context.Advance(out.size());
    return absl::OkStatus();
  }
  return Transfer(daemon, context, {{RangeOf(buffer, 0, out.size()), Operand::Bytes(out)}, true})
      .Run();
}

absl::StatusOr<Results<OwnedArray>> ToHost(DaemonConnection& daemon, CallContext& context,
                                           const Results<Returned>& results) {
  Results<OwnedArray> owned = {.is_tuple = results.is_tuple};
  for (const Returned& result : results.arrays) {
    try {
      owned.arrays.push_back({result.spec, std::vector<std::byte>(*result.spec.SizeBytes())});
    } catch (const std::bad_alloc&) {
      return absl::ResourceExhaustedError("this process has no room for " + result.spec.ToString());
    }
    GF_RETURN_IF_ERROR(result.Read(daemon, context, owned.arrays.back().bytes));
  }
  return owned;
}

Results<Buffer> ToBuffers(Results<Returned> results) {
  Results<Buffer> buffers = {.is_tuple = results.is_tuple};
  for (Returned& result : results.arrays) buffers.arrays.push_back(std::move(result.buffer));
  return buffers;
}

}  // namespace gpuferry
