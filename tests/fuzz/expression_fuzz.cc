// Checks arbitrary text as a stream's expression and runs what passes, and then traces it as a
// program. scripts/fuzz builds it with libFuzzer.

#include "server/expr/checker.h"
#include "server/expr/interpreter.h"
#include "server/expr/trace/tracer.h"
#include "tests/expr/null_runtime.h"
#include "tests/fuzz/fuzz_input.h"

namespace gpuferry::server {
namespace {

const Scope& Operands() {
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
  return scope;
}

// Every input has the bits of `word`.
void RunOneElement(const Checked& checked, uint64_t word) {
  std::vector<ConstantBits> values;
  for (const Instruction& one : checked.program.instructions) {
    ConstantBits value{};
    if (one.op == Op::kInput) {
      LoadBlock(one.type, reinterpret_cast<const std::byte*>(&word),
                reinterpret_cast<std::byte*>(value.data()), 1);
    } else if (one.op == Op::kScalar) {
      value[0] = checked.scalars.at(one.args[0]);
    } else {
      Require(!IsComplex(one.type));
      value =
          Fold(one.op, one.type,
               std::array{values.at(one.args[0]), values.at(one.args[1]), values.at(one.args[2])});
    }
    values.push_back(value);
  }
}

// Gives whether it can be streamed.
bool Stream(std::string_view text) {
  const absl::StatusOr<Checked> checked = Check(text, Operands());
  if (!checked.ok()) {
    Require(checked.status().message().starts_with("column "));
    return false;
  }
  // As each dtype, these hold zeros, extremes, infinities and NaNs.
  constexpr uint64_t kWords[] = {0x8000000000000000,
                                 0xffffffffffffffff,
                                 0x7ff0000000000000,
                                 0x3ff0000000000002,
                                 0x80000000,
                                 0x7f800000,
                                 0x8000,
                                 0x7c00,
                                 0x7f80,
                                 0};
  for (const uint64_t word : kWords) RunOneElement(*checked, word);
  return true;
}

void Run(std::string_view text) {
  const bool streams = Stream(text);
  NullRuntime runtime;
  runtime.patience = 1000;
  Tracer tracer(runtime.graph);
  const auto bind = [&](const std::string& name, const TensorSpec& spec) {
    Require(tracer.Bind(name, Object(runtime.graph.Stored(spec))).ok());
  };
  for (const auto& [name, value] : Operands().scalars)
    Require(tracer.Bind(name, Object(value)).ok());
  for (const auto& [name, dtype] : Operands().arrays) bind(name, {dtype, {4}});
  bind("x", {Dtype::kFloat32, {2, 3, 4}});
  bind("a", {Dtype::kFloat64, {4, 4}});
  bind("z", {Dtype::kComplex64, {3, 4}});
  bind("o", {Dtype::kInt32, {0, 4}});

  // INTERNAL says that a function has broken the graph's rules.
  const absl::StatusOr<Object> value = tracer.Evaluate(text);
  Require(
      value.ok() ||
      (!streams && !absl::IsInternal(value.status()) && PositionOf(value.status()).statement > 0) ||
      absl::IsCancelled(value.status()));
  if (value.ok()) {
    for (const Tensor& result : tracer.ResultsOf(*value).value_or(std::vector<Tensor>()))
      Require(result.layout.FitsIn(result.node->size));
  }
  Require(!absl::IsInternal(tracer.Run(text)));
}

}  // namespace
}  // namespace gpuferry::server

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  gpuferry::server::Run({reinterpret_cast<const char*>(data), size});
  return 0;
}
