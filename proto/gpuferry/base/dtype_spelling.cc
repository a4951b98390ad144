#include "gpuferry/base/dtype_spelling.h"

#include <string>

namespace gpuferry {
namespace {

using enum Dtype;

constexpr DtypeAlias kAliases[] = {
    {"bool_", kBool},         {"byte", kInt8},         {"ubyte", kUint8},
    {"short", kInt16},        {"ushort", kUint16},     {"intc", kInt32},
    {"uintc", kUint32},       {"int", kInt64},         {"int_", kInt64},
    {"intp", kInt64},         {"long", kInt64},        {"longlong", kInt64},
    {"uint", kUint64},        {"uintp", kUint64},      {"ulong", kUint64},
    {"ulonglong", kUint64},   {"half", kFloat16},      {"single", kFloat32},
    {"float", kFloat64},      {"double", kFloat64},    {"csingle", kComplex64},
    {"complex", kComplex128}, {"cdouble", kComplex128}};

// Each letter is one.
constexpr DtypeAlias kLetters[] = {
    {"?", kBool},    {"b", kInt8},    {"B", kUint8},     {"h", kInt16},     {"H", kUint16},
    {"i", kInt32},   {"I", kUint32},  {"lqnp", kInt64},  {"LQNP", kUint64}, {"e", kFloat16},
    {"f", kFloat32}, {"d", kFloat64}, {"F", kComplex64}, {"D", kComplex128}};

}  // namespace

std::span<const DtypeAlias> DtypeAliases() { return kAliases; }

std::optional<Dtype> DtypeSpelled(std::string_view text) {
  if (text.find_first_of("<>|=") == 0) text.remove_prefix(1);
  for (const auto& [name, dtype] : kAliases) {
    if (text == name) return dtype;
  }
  for (const auto& [letters, dtype] : kLetters) {
    if (text.size() == 1 && letters.find(text) != letters.npos) return dtype;
  }
  for (const DtypeTraits& traits : AllDtypes()) {
    if (text == traits.name ||
        (traits.kind != 0 && text == traits.kind + std::to_string(traits.size)))
      return traits.dtype;
  }
  return std::nullopt;
}

}  // namespace gpuferry
