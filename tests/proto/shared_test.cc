#include <array>
#include <random>

#include "gpuferry/base/text.h"
#include "gpuferry/v1/gpuferry.pb.h"
#include "gpuferry/wire/address.h"
#include "gpuferry/wire/chunk_codec.h"
#include "gpuferry/wire/grpc_types.h"
#include "tests/support/backend.h"
#include "tests/support/fragmented_cord.h"

namespace gpuferry {
namespace {

using absl::StatusCode;

constexpr std::array<int, 1> kData = {v1::UploadRequest::kDataFieldNumber};

absl::Cord CutAtRandom(const std::string& wire, std::mt19937& random) {
  std::vector<std::string> pieces;
  for (size_t next = 0; next < wire.size(); next += pieces.back().size()) {
    pieces.push_back(wire.substr(next, 1 + random() % 40));
  }
  return FragmentedCord(pieces);
}

std::string Drain(ByteReader& reader) {
  std::string text(reader.remaining(), 0);
  reader.Read(std::as_writable_bytes(std::span(text)));
  return text;
}

TEST(ChunkCodec, ReadsAsProtobufDoesEvenWhenDamaged) {
  int accepted = 0;
  for (int seed = 0; seed < 3000; ++seed) {
    std::mt19937 random(seed);
    v1::UploadRequest original;
    original.mutable_create()->add_shape(random());
    original.set_data(std::string(random() % 200, 'x'));
    std::string wire = original.SerializeAsString();
    if (seed % 3 == 1)
      wire[random() % std::min<size_t>(wire.size(), 14)] = static_cast<char>(random());
    if (seed % 3 == 2) wire += wire.substr(0, random() % (wire.size() + 1));

    v1::UploadRequest ours;
    auto chunk = Chunk::Parse(CutAtRandom(wire, random), kData, ours);
    ASSERT_TRUE(chunk.ok() || seed % 3 != 0);
    if (!chunk.ok()) continue;
    ++accepted;
    ours.set_data(Drain(chunk->payload(0)));
    v1::UploadRequest theirs;
    ASSERT_TRUE(theirs.ParseFromString(wire)) << seed;
    ASSERT_EQ(ours.SerializeAsString(), theirs.SerializeAsString()) << seed;
  }
  EXPECT_GT(accepted, 1000);
  EXPECT_LT(accepted, 3000);
}

TEST(ChunkCodec, WritesProtobufWithoutCopyingThePayload) {
  const std::string payload(3000, 'p');
  v1::FusedMultiplyAddRequest request;
  request.mutable_a()->set_dtype(v1::DTYPE_FLOAT32);
  absl::Cord message = AsField(1, AsField(3, absl::MakeCordFromExternal(payload, [] {})));
  message.Append(Serialize(request));
  std::vector<grpc::Slice> slices;
  ASSERT_TRUE(ToGrpc(FromGrpc(ToGrpc(message)).value()).Dump(&slices).ok());
  std::string wire;
  for (const grpc::Slice& part : slices) wire.append(part.begin(), part.end());
  EXPECT_EQ(std::ranges::count(slices, reinterpret_cast<const uint8_t*>(payload.data()),
                               &grpc::Slice::begin),
            1);
  ASSERT_TRUE(request.ParseFromString(wire));
  EXPECT_EQ(request.a().raw(), payload);
  EXPECT_EQ(request.a().dtype(), v1::DTYPE_FLOAT32);
}

TEST(ArraySpec, ChecksItsSize) {
  EXPECT_EQ((ArraySpec{Dtype::kComplex128, {}}.SizeBytes().value()), 16);
  EXPECT_EQ((ArraySpec{Dtype::kInt16, {3, 0, 5}}.SizeBytes().value()), 0);
  EXPECT_TRUE(Fails(ArraySpec{Dtype::kInt16, {1ULL << 62}}.SizeBytes(), StatusCode::kOutOfRange));
  EXPECT_TRUE(Fails(ArraySpec{Dtype::kBool, {1ULL << 32, 1ULL << 32}}.SizeBytes(),
                    StatusCode::kOutOfRange));
  EXPECT_TRUE(
      Fails(ArraySpec{Dtype::kBool, Shape(65, 1)}.SizeBytes(), StatusCode::kInvalidArgument));
}

TEST(Text, ReadsSizesAndDurations) {
  EXPECT_EQ(ParseBytes("1.5GiB").value(), 3 * kGiB / 2);
  EXPECT_EQ(ParseBytes("2 MB").value(), 2'000'000);
  EXPECT_EQ(ParseBytes("64k").value(), 64 * kKiB);
  for (const char* text : {"", "-1", "1XiB", "nan", "inf", "1e3", "99999999999TiB"}) {
    EXPECT_FALSE(ParseBytes(text).ok()) << text;
  }
  EXPECT_EQ(ParseDuration("1h30m").value(), absl::Minutes(90));
  for (const char* text : {"", "10", "0s", "-1s", "inf"}) {
    EXPECT_FALSE(ParseDuration(text).ok()) << text;
  }
  EXPECT_EQ(Quote("a\n\x1b"), R"("a\n\x1b")");
}

TEST(Address, KnowsWhatIsLocal) {
  for (const char* text : {"127.0.0.2:1", "localhost:7455", "[::1]:0", "unix:/a b"}) {
    EXPECT_TRUE(Address::Parse(text).value().IsLocal()) << text;
    EXPECT_EQ(Address::Parse(text)->ToString(), text);
  }
  for (const char* text : {"0.0.0.0:1", "[::]:1", "127.0.0.1.example:1"}) {
    EXPECT_FALSE(Address::Parse(text).value().IsLocal()) << text;
  }
  for (const char* text : {"", "host", ":1", "host:65536", "::1:5", "http://host:1", "unix:"}) {
    EXPECT_FALSE(Address::Parse(text).ok()) << text;
  }
}

}  // namespace
}  // namespace gpuferry
