#include "server/expr/trace/registry.h"

#include <algorithm>
#include <deque>
#include <limits>
#include <numbers>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

#include "gpuferry/base/dtype_spelling.h"
#include "gpuferry/base/text.h"
#include "server/expr/functions/tables.h"

namespace gpuferry::server {
namespace {

using Callables = absl::flat_hash_map<std::string_view, const Callable*>;

struct Registry {
  Registry() {
    for (const auto table : {CreationFunctions, DataTypeFunctions, ManipulationFunctions,
                             JoiningFunctions, RepetitionFunctions})
      Add(table(), /*gives_scalars=*/false);
    for (const auto table : {BuiltinFunctions, IndexingFunctions, ReductionFunctions,
                             CumulativeFunctions, StatisticsFunctions, QuantileFunctions,
                             HistogramFunctions, SortingFunctions, SearchingFunctions, SetFunctions,
                             RandomFunctions, ProductFunctions, LinalgFunctions, FftFunctions})
      Add(table(), /*gives_scalars=*/true);
    for (const DtypeTraits& traits : AllDtypes()) constants.emplace(traits.name, traits.dtype);
    for (const auto& [name, dtype] : DtypeAliases()) constants.emplace(name, dtype);
  }

  void Add(std::span<const Function> table, bool gives_scalars) {
    for (const Function& function : table) {
      const std::vector<std::string_view> names = absl::StrSplit(function.names, ' ');
      const Callable& callable =
          all.emplace_back(names[0].substr(names[0].find_first_not_of('.')),
                           Parameters(function.parameters), function.call, gives_scalars);
      for (std::string_view name : names) {
        Callables& kind = absl::ConsumePrefix(&name, "..")  ? attributes
                          : absl::ConsumePrefix(&name, ".") ? methods
                                                            : functions;
        kind.emplace(name, &callable);
      }
    }
  }

  std::deque<Callable> all;
  Callables functions;
  Callables methods;
  Callables attributes;
  absl::flat_hash_map<std::string_view, Object> constants = {
      {"pi", Value::Of(std::numbers::pi)},
      {"e", Value::Of(std::numbers::e)},
      {"euler_gamma", Value::Of(std::numbers::egamma)},
      {"inf", Value::Of(std::numeric_limits<double>::infinity())},
      {"nan", Value::Of(std::numeric_limits<double>::quiet_NaN())},
      {"True", Value::Of(true)},
      {"False", Value::Of(false)},
      {"None", None()},
      {"newaxis", None()},
      {"Ellipsis", Ellipsis()}};
};

const Registry& TheRegistry() {
  static const Registry* const registry = new Registry;
  return *registry;
}

const Callable* FindIn(const Callables& callables, std::string_view name) {
  const auto found = callables.find(name);
  return found == callables.end() ? nullptr : found->second;
}

}  // namespace

const Callable* FindFunction(std::string_view name) {
  return FindIn(TheRegistry().functions, name);
}
const Callable* FindMethod(std::string_view name) { return FindIn(TheRegistry().methods, name); }
const Callable* FindAttribute(std::string_view name) {
  return FindIn(TheRegistry().attributes, name);
}

const Object* FindConstant(std::string_view name) {
  const auto found = TheRegistry().constants.find(name);
  return found == TheRegistry().constants.end() ? nullptr : &found->second;
}

const Object& ConstantCalled(std::string_view name, bool of_numpy) {
  // Alone, these are more likely operands that were left out.
  static constexpr std::string_view kWords[] = {"e", "byte", "short", "long", "half", "single"};
  if (const Object* constant = FindConstant(name);
      constant && (of_numpy || std::ranges::count(kWords, name) == 0))
    return *constant;
  Throw(
      ErrorKind::kName,
      (of_numpy ? "unknown constant " : "no operand or earlier binding is called ") + Quote(name));
}

}  // namespace gpuferry::server
