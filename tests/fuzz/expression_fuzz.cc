// Parses and checks arbitrary text, and runs what passes. scripts/fuzz builds it with libFuzzer.

#include <cstdlib>

#include "server/expr/checker.h"
#include "server/expr/interpreter.h"

namespace gpuferry::server {
namespace {

void Run(std::string_view text) {
  static const Scope scope = {.arrays = {{"b", Dtype::kBool},
                                         {"u", Dtype::kUint8},
                                         {"c", Dtype::kInt8},
                                         {"s", Dtype::kInt16},
                                         {"w", Dtype::kUint16},
                                         {"v", Dtype::kUint32},
                                         {"q", Dtype::kUint64},
                                         {"i", Dtype::kInt32},
                                         {"l", Dtype::kInt64},
                                         {"h", Dtype::kFloat16},
                                         {"g", Dtype::kBfloat16},
                                         {"f", Dtype::kFloat32},
                                         {"d", Dtype::kFloat64}},
                              .scalars = {{"k", Value::Of(int64_t{-1})},
                                          {"m", Value::Of(INT64_MIN)},
                                          {"r", Value::Of(0.5)},
                                          {"t", Value::Of(true)},
                                          {"n", Value::Of(Number::Exactly(Dtype::kInt8, -128))}}};
  const absl::StatusOr<Checked> checked = Check(text, scope);
  if (!checked.ok()) {
    if (!checked.status().message().starts_with("column ")) std::abort();
    return;
  }
  // As each dtype, these hold zeros, extremes, infinities and NaNs.
  constexpr uint64_t kWords[] = {0x8000000000000000, 0xffffffffffffffff, 0x7f8000007c007f80,
                                 0x7ff0000000000000, 0x3ff0000000000002, 0};
  const std::vector inputs(checked->inputs.size(), reinterpret_cast<const std::byte*>(kWords));
  std::vector<std::byte> output(std::size(kWords) * SizeOf(checked->program.OutputType()));
  Interpret(checked->program, inputs, checked->scalars, output.data(), std::size(kWords));
}

}  // namespace
}  // namespace gpuferry::server

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  gpuferry::server::Run({reinterpret_cast<const char*>(data), size});
  return 0;
}
