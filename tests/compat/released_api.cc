// Uses every public function, field and constant of the released C++ library, as a program written
// against it would. Never change it to follow the library. Usage: released_api ADDRESS

#include <complex>
#include <cstdlib>
#include <iostream>
#include <source_location>
#include <stop_token>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "gpuferry/array.h"
#include "gpuferry/array_ref.h"
#include "gpuferry/buffer.h"
#include "gpuferry/buffer_info.h"
#include "gpuferry/client.h"
#include "gpuferry/end_to_end.h"
#include "gpuferry/expression.h"
#include "gpuferry/measuring.h"
#include "gpuferry/number.h"
#include "gpuferry/options.h"
#include "gpuferry/statistics.h"
#include "gpuferry/timing.h"
#include "gpuferry/v1/gpuferry.pb.h"
#include "gpuferry/version.h"

namespace {

using namespace gpuferry;  // NOLINT(google-build-using-namespace): new names must not clash
using Floats = std::vector<float>;
using Place = std::source_location;

void Expect(const absl::Status& status, Place place = Place::current()) {
  if (status.ok()) return;
  std::cerr << place.file_name() << ':' << place.line() << ": " << status << '\n';
  std::_Exit(1);
}

void Expect(bool holds, Place place = Place::current()) {
  Expect(holds ? absl::OkStatus() : absl::UnknownError("this does not hold"), place);
}

template <typename T>
T Value(absl::StatusOr<T> result, Place place = Place::current()) {
  Expect(result.status(), place);
  return *std::move(result);
}

void UseDtypes() {
  const std::vector<std::pair<Dtype, std::string>> dtypes = {{Dtype::kBool, "bool"},
                                                             {Dtype::kInt8, "int8"},
                                                             {Dtype::kInt16, "int16"},
                                                             {Dtype::kInt32, "int32"},
                                                             {Dtype::kInt64, "int64"},
                                                             {Dtype::kUint8, "uint8"},
                                                             {Dtype::kUint16, "uint16"},
                                                             {Dtype::kUint32, "uint32"},
                                                             {Dtype::kUint64, "uint64"},
                                                             {Dtype::kFloat16, "float16"},
                                                             {Dtype::kBfloat16, "bfloat16"},
                                                             {Dtype::kFloat32, "float32"},
                                                             {Dtype::kFloat64, "float64"},
                                                             {Dtype::kComplex64, "complex64"},
                                                             {Dtype::kComplex128, "complex128"}};
  int number = 0;
  for (const auto& [dtype, name] : dtypes) {
    Expect(AllDtypes()[number].dtype == dtype);
    ++number;
    Expect(static_cast<int>(dtype) == number);
    Expect(NameOf(dtype) == name && Value(ParseDtype(name)) == dtype);
  }
  const DtypeTraits& traits = Traits(Dtype::kInt16);
  Expect(traits.name == std::string("int16") && traits.kind == 'i' && traits.size == 2);
  Expect(SizeOf(Dtype::kComplex128) == 16 && IsFloat(Dtype::kBfloat16) && !IsFloat(Dtype::kInt8));
  static_assert(DtypeOf<uint16_t>() == Dtype::kUint16);
  static_assert(DtypeOf<std::complex<float>>() == Dtype::kComplex64);
}

void UseShapes() {
  static_assert(kKiB == 1024 && kMiB == 1 << 20 && kGiB == 1 << 30 && kMaxDimensions >= 64);
  const ArraySpec spec = {.dtype = Dtype::kFloat32, .shape = Shape{2, 3}};
  Expect(Value(spec.SizeBytes()) == 24 && spec.ElementCount() == 6 && spec != ArraySpec{});
  Expect(spec.ToString() == "float32 (2, 3)" && FormatShape({3}) == "(3,)");
  Expect(CheckSameShape("a", spec.shape, "b", {2, 3}));
  Expect(absl::IsInvalidArgument(CheckSameShape("a", spec.shape, "b", {4})));
  Expect(CheckFmaDtype(spec.dtype));
  Expect(CheckFmaOperand(spec, kFmaOperandNames[1], spec));
  Expect(CheckExpressionDtype("x", spec.dtype));

  const std::vector<std::byte> memory(4);
  const std::span<const std::byte> bytes = memory;
  Expect(OverlapInPart(bytes.first(3), bytes.last(3)) && !OverlapInPart(bytes, bytes));
}

void UseNumbers() {
  const Number half = Number::Rounded(Dtype::kFloat16, 0.5);
  Expect(half.dtype() == Dtype::kFloat16 && half.bytes().size() == 2);
  Expect(Number::Read(half.dtype(), half.bytes().data()).AsDouble() == 0.5);
  Expect(Number::Exactly(Dtype::kInt32, -7).AsInteger() == -7);
  // A visitor that names each alternative stops compiling if one is added.
  static_assert(std::is_same_v<Scalar, std::variant<bool, int64_t, double>>);
}

void UseMeasuring() {
  static_assert(kMaxBenchmarkBytes >= 4 * kGiB && kDefaultIterations == 100);
  const Stopwatch watch;
  const Repeats repeats = {.iterations = 2, .warmup = 0};
  Expect(repeats.Check());
  Expect(Value(repeats.Run([] { return absl::Milliseconds(1); })).count == 2);
  const Statistics both = Statistics::Of({absl::Milliseconds(1), absl::Milliseconds(3)});
  Expect(both.mean_ms == 2 && both.min_ms == 1 && both.median_ms == 2);
  Expect(both.p99_ms == 3 && both.max_ms == 3 && both.stddev_ms > 1);
  Expect(Gbps(2'000'000, 1) == 2);
  Expect(CheckBounds("n", 1, 1, 2));
  Expect(CheckBenchmarkVolume(kGiB));
  Expect(CheckBenchmarkTime(watch.elapsed()));
  Expect(absl::IsDeadlineExceeded(CheckBenchmarkTime(kMaxBenchmarkTime)));
  std::byte byte{};
  FillPattern({&byte, 1});
  Expect(byte != std::byte{});
}

Client Connect(const std::string& address, Transport transport) {
  const ClientSecurity security = {.tls_ca = "",
                                   .tls_cert = "",
                                   .tls_key = "",
                                   .tls_server_name = "",
                                   .token = "",
                                   .token_file = "",
                                   .insecure = false};
  const ClientOptions options = {.address = address,
                                 .connections = 2,
                                 .connect_timeout = absl::Seconds(20),
                                 .transport = transport,
                                 .busy_wait = false,
                                 .security = security,
                                 .retry_time = absl::Seconds(1),
                                 .affinity = "mine"};
  Expect(Client::CheckHealth(options));
  Client client = Value(Client::Connect(options));
  const Client::Daemon daemon = client.daemons().at(0);
  Expect(client.address() == address && daemon.address == address);
  Expect(daemon.status.ok() && daemon.home);
  const v1::GetServerInfoResponse info = Value(client.GetServerInfo());
  Expect(!info.version().empty() && !std::string(kVersion).empty());
  return client;
}

void UseBuffers(const Client& client) {
  const ArraySpec spec = {Dtype::kFloat32, {3}};
  Buffer buffer = Value(client.CreateBuffer(spec));
  const BufferInfo info = Value(client.GetBuffer(buffer.id()));
  Expect(info.id == buffer.info().id && info.spec == spec && info.size_bytes == 12);
  Expect(info.expires_in > absl::ZeroDuration() && !info.pending);
  Expect(info.kind == MemoryKind::kDevice && NameOf(info.kind) == std::string("device"));
  Expect(Value(client.ListBuffers()).size() == 1);
  Expect(client.RenewBuffer(info.id));
  Expect(buffer.Free());
  Expect(absl::IsNotFound(client.GetBuffer(info.id).status()));

  Buffer moved = Buffer();
  moved = Value(client.CreateBuffer(spec, MemoryKind::kHost));
  Buffer last(std::move(moved));
  Expect(client.FreeBuffer(last.Release().id));
}

void UseSharedMemory(const Client& client) {
  Expect(client.CheckSharedMemory());
  const Buffer shared = Value(client.Upload(Floats{1, 2}, MemoryKind::kShared));
  Expect(client.KindOf(shared.bytes()) == MemoryKind::kShared);
  Expect(shared.values<float>()[1] == 2 && shared.values<double>().empty());
}

void UseTransfers(const Client& client) {
  Floats values = {1, 2, 3, 4}, back(4);
  const Buffer first = Value(client.Upload(Input(values, {2, 2})));
  const Buffer second = Value(client.CreateBuffer(first.info().spec));
  Expect(client.Copy(first, second));
  Expect(client.Download(second, back));
  Expect(back == values);

  const Output raw(ArraySpec{Dtype::kFloat32, {4}}, std::as_writable_bytes(std::span(back)));
  Expect(client.UploadInto(Floats{5, 6, 7, 8}, first));
  Expect(client.UploadRange(std::as_bytes(std::span(values)).first(4), first, 8));
  Expect(client.DownloadRange(first, 4, raw.bytes.first(8)));
  Expect(back == Floats{6, 1, 3, 4} && raw.spec.shape == Shape{4} && !raw.in_daemon);

  const Input resident = first.info();
  Expect(resident.in_daemon && resident.buffer_id == first.id());
  Expect(resident.kind == MemoryKind::kDevice);
  static_assert(RangeOver<const Floats&, const std::byte> && !RangeOver<const Floats&, std::byte>);
}

void UseFma(const Client& client, const std::string& transport) {
  Floats x(kMiB, 3), out(kMiB);
  const Buffer resident = Value(client.Upload(x));
  uint64_t left = 1;
  Report report;
  const std::stop_source stopper;
  const CallOptions options = {
      .deadline = absl::InfiniteFuture(),
      .stop = stopper.get_token(),
      .progress = [&](uint64_t done, uint64_t total) { left = total - done; },
      .report = &report};
  Expect(client.FusedMultiplyAdd(resident, x, std::span(x), out, options));
  Expect(out == Floats(kMiB, 12) && left == 0);
  Expect(report.transport == transport && report.fallback_reason.empty());
  Expect(report.stripes > 0 && report.calls > 0);
  const Timing& timing = report.timing;
  Expect(!timing.backend.empty() && timing.total > absl::ZeroDuration());
  for (const absl::Duration stage : {timing.wait, timing.network, timing.staging, timing.copy_in,
                                     timing.kernel, timing.copy_out, timing.compile})
    Expect(stage >= absl::ZeroDuration());
}

void UseExpressions(const Client& client) {
  Floats x = {1, 2, 3}, out(3);
  const Buffer w = Value(client.Upload(x));
  const Arguments arguments = {{"x", x}, {"w", w}, {"k", 2.5}, {"n", 2}, {"yes", true}};
  Expect(client.Evaluate("where(yes, x * k + w * n, 0)", arguments, out));
  Expect(out == Floats{4.5, 9, 13.5});
  Expect(Value(client.Reduce("sum(x * w)", {{"x", x}, {"w", w}})).AsDouble() == 14);
  const ResultType type = Value(client.CheckExpression("x * k", {{"x", x}, {"k", 2.5}}));
  Expect(type.spec == ArraySpec{Dtype::kFloat32, {3}} && !type.reduces);

  const Argument scalar = Argument("k", Scalar(int64_t{2}));
  Expect(scalar.name == "k" && std::get<int64_t>(std::get<Scalar>(scalar.value)) == 2);
  Expect(std::get<Input>(arguments[0].value).bytes.size() == 12);
}

void UseMap(const Client& client) {
  const Floats x = {1, 2, 3};
  int given = 0;
  const ItemSource next = [&]() -> absl::StatusOr<std::optional<Item>> {
    if (given++ == 2) return std::nullopt;
    return Item{.arrays = {{"x", x}}, .out = std::nullopt};
  };
  uint64_t delivered = 0;
  const ItemSink deliver = [&](const ItemResult& result) {
    Expect(result.index == delivered++ && result.spec.shape.empty() && result.bytes.size() == 4);
    Expect(result.number().AsDouble() == 12);
    return absl::OkStatus();
  };
  Expect(client.Map("sum(x * k)", {{"k", 2}}, next, deliver));
  Expect(delivered == 2);
}

void UseBenchmarks(const Client& client) {
  v1::MeasureTransfersRequest transfers;
  transfers.add_sizes_bytes(kKiB);
  transfers.set_iterations(1);
  uint64_t measured = 0;
  Expect(client.MeasureTransfers(
      transfers, [&](const v1::MeasureTransfersResponse& size) { measured += size.size_bytes(); }));
  Expect(measured == kKiB);

  v1::MeasureOverlapRequest overlap;
  overlap.set_arrays(2);
  overlap.set_array_bytes(kKiB);
  Expect(Value(client.MeasureOverlap(overlap)).verified());

  const EndToEnd first = Value(client.MeasureEndToEnd(kKiB, {.iterations = 1})).at(0);
  Expect(first.size_bytes == kKiB && first.upload && first.path == "grpc");
  Expect(first.total.count == 1 && first.network.has_value() && first.staging.has_value());
  static_assert(std::is_same_v<decltype(first.disturbed), bool>);
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): one fails the test
int main(int argc, char** argv) {
  Expect(argc == 2);
  UseDtypes();
  UseShapes();
  UseNumbers();
  UseMeasuring();
  const Client client = Connect(argv[1], Transport::kAuto);
  UseBuffers(client);
  UseSharedMemory(client);
  UseTransfers(client);
  UseFma(Connect(argv[1], Transport::kGrpc), "grpc");
  UseFma(Connect(argv[1], Transport::kShared), "ring");
  UseExpressions(client);
  UseMap(client);
  UseBenchmarks(client);
}
