// Holds the chunk codec to protobuf's own parser. An input is one byte that picks the message type,
// three that say where the slices end, and the message.

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "absl/log/globals.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"

#include "gpuferry/v1/gpuferry.pb.h"
#include "gpuferry/wire/chunk_codec.h"
#include "tests/fuzz/fuzz_input.h"
#include "tests/support/fragmented_cord.h"

// Cord's headers poison bytes that Abseil's library then fills.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" const char* __asan_default_options() { return "allow_user_poisoning=0"; }

namespace gpuferry {
namespace {

using google::protobuf::Message;
using SliceSizes = std::array<size_t, 3>;

struct Type {
  const Message& prototype;
  std::vector<int> payloads;
};

const Type& PickType(size_t choice) {
  static const std::array<Type, 6> types = {{
      {v1::UploadRequest::default_instance(), {3}},
      {v1::DownloadResponse::default_instance(), {2}},
      {v1::StreamFusedMultiplyAddRequest::default_instance(), {2, 3, 4}},
      {v1::StreamEvaluateRequest::default_instance(), {2}},
      {v1::StreamEvaluateResponse::default_instance(), {1}},
      {v1::FusedMultiplyAddResponse::default_instance(), {}},
  }};
  return types[choice % types.size()];
}

// Two of the three sizes may be zero.
absl::Cord Cut(std::string_view bytes, const SliceSizes& sizes) {
  std::vector<std::string> pieces;
  for (; !bytes.empty(); bytes.remove_prefix(pieces.back().size())) {
    pieces.emplace_back(bytes.substr(0, sizes[pieces.size() % sizes.size()]));
  }
  return FragmentedCord(pieces);
}

// Equal for equal messages, with NaNs, maps and unknown fields too.
std::string Canonical(const Message& message) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream stream(&bytes);
    google::protobuf::io::CodedOutputStream coded(&stream);
    coded.SetSerializationDeterministic(true);
    Require(message.SerializeToCodedStream(&coded));
  }
  return bytes;
}

void RequireReadsAs(const absl::Cord& wire, const Message& expected) {
  const std::unique_ptr<Message> read(expected.New());
  Require(Parse(wire, *read).ok() && Canonical(*read) == Canonical(expected));
}

// The one thing that protobuf takes and the codec refuses. No proto3 stub writes it.
bool HasGroup(const Message& message) {
  const auto& unknown = message.GetReflection()->GetUnknownFields(message);
  for (int i = 0; i < unknown.field_count(); ++i) {
    if (unknown.field(i).type() == google::protobuf::UnknownField::TYPE_GROUP) return true;
  }
  return false;
}

void ReadAndWriteBack(const Type& type, std::string_view wire, const SliceSizes& sizes) {
  const std::unique_ptr<Message> theirs(type.prototype.New());
  const std::unique_ptr<Message> ours(type.prototype.New());
  const bool valid = theirs->ParseFromString(wire) && !HasGroup(*theirs);
  // The chunk outlives the buffer, and has to keep the payloads alive by itself.
  absl::StatusOr<Chunk> chunk = Chunk::Parse(Cut(wire, sizes), type.payloads, *ours);
  Require(chunk.ok() == valid);
  if (!valid) return Require(absl::IsInvalidArgument(chunk.status()));

  absl::Cord written = Serialize(*ours);
  for (size_t i = 0; i < type.payloads.size(); ++i) {
    std::string payload(chunk->payload(i).remaining(), 0);
    chunk->payload(i).Read(std::as_writable_bytes(std::span(payload)));
    const auto* field = ours->GetDescriptor()->FindFieldByNumber(type.payloads[i]);
    Require(!ours->GetReflection()->HasField(*ours, field));
    Require(payload == theirs->GetReflection()->GetString(*theirs, field));
    written.Append(AsField(type.payloads[i], Cut(payload, sizes)));
  }
  RequireReadsAs(written, *theirs);
}

void WriteNested(std::string_view payload) {
  v1::FusedMultiplyAddRequest request;
  request.mutable_b()->set_dtype(v1::DTYPE_FLOAT32);
  absl::Cord written = Serialize(request);
  written.Append(AsField(v1::FusedMultiplyAddRequest::kBFieldNumber,
                         AsField(v1::Operand::kRawFieldNumber, absl::Cord(payload))));
  request.mutable_b()->set_raw(payload);
  RequireReadsAs(written, request);
}

void Run(FuzzInput input) {
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);  // Protobuf logs each bad string.
  const Type& type = PickType(input.Byte());
  const SliceSizes sizes = {input.Byte(), input.Byte(), 1 + input.Byte()};
  ReadAndWriteBack(type, input.rest(), sizes);
  WriteNested(input.rest());
}

}  // namespace
}  // namespace gpuferry

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  gpuferry::Run({data, size});
  return 0;
}
