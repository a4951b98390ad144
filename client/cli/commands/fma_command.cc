#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"

#include "client/cli/commands/commands.h"
#include "client/cli/commands/destination.h"
#include "client/cli/commands/operands.h"
#include "client/cli/io/numbers.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"

namespace gpuferry::cli {
namespace {

absl::Status ForEachOperand(const std::function<absl::Status(size_t)>& step) {
  for (size_t i = 0; i < kFmaOperandNames.size(); ++i)
    GF_RETURN_IF_ERROR(Annotate(step(i), absl::StrCat("operand ", kFmaOperandNames[i])));
  return absl::OkStatus();
}

// Lists are converted last, because they take the dtype of the others.
class Operands {
 public:
  Operands(const Shell& shell, const Client& client, const FmaFlags& flags)
      : shell_(shell), client_(client), flags_(flags) {}

  absl::Status Load() {
    GF_RETURN_IF_ERROR(ForEachOperand([this](size_t i) { return Read(i); }));
    ShapeSingleNumbers();
    GF_RETURN_IF_ERROR(CheckFmaDtype(CommonDtype()));
    return ForEachOperand([this](size_t i) { return Convert(i); });
  }

  Input operator[](size_t i) const { return InputOf(operands_[i]); }

  // A broadcast operand keeps its dtype, and so widens the result unless float32 holds it.
  Dtype ResultDtype() const {
    for (size_t i = 0; i < lists_.size(); ++i) {
      const std::optional<Dtype> own = IsBroadcast(i) ? OwnDtype(i) : std::nullopt;
      if (own && own != Dtype::kFloat32 && SizeOf(*own) >= 4) return Dtype::kFloat64;
    }
    return CommonDtype();
  }

 private:
  absl::Status Read(size_t i) {
    if (IsList(flags_.operands[i])) {
      GF_ASSIGN_OR_RETURN(lists_[i], ReadList(flags_.operands[i]));
      return absl::OkStatus();
    }
    GF_ASSIGN_OR_RETURN(operands_[i],
                        LoadOperand(shell_, client_, flags_.operands[i], flags_.read));
    return IsLone(i) ? absl::OkStatus() : CheckFmaDtype((*this)[i].spec.dtype);
  }

  // Three lone numbers give a list of one. Beside 0-d arrays, lists of one are numbers.
  void ShapeSingleNumbers() {
    size_t lone_lists = 0;
    bool has_array = false;
    for (size_t i = 0; i < lists_.size(); ++i) {
      if (!IsLone(i) && !(lists_[i] && lists_[i]->shape == Shape{1})) return;
      lone_lists += lists_[i] && IsLone(i) ? 1 : 0;
      has_array |= !lists_[i];
    }
    for (std::optional<ListText>& list : lists_) {
      if (list && has_array) list->shape.clear();
      if (list && lone_lists == lists_.size()) list->shape = {1};
    }
  }

  std::optional<Dtype> OwnDtype(size_t i) const {
    if (!lists_[i]) return (*this)[i].spec.dtype;
    return flags_.read.dtype ? flags_.read.dtype : lists_[i]->dtype;
  }

  bool IsLone(size_t i) const {
    return (lists_[i] ? lists_[i]->shape : (*this)[i].spec.shape).empty();
  }
  bool IsBroadcast(size_t i) const { return IsLone(i) && !(IsLone(0) && IsLone(1) && IsLone(2)); }

  Dtype CommonDtype() const {
    std::optional<Dtype> dtype = flags_.read.dtype;
    for (size_t i = 0; i < lists_.size(); ++i) {
      if (IsBroadcast(i)) continue;
      if (!lists_[i]) dtype = OwnDtype(i);
      if (!dtype && lists_[i]->dtype == Dtype::kFloat32) dtype = Dtype::kFloat32;
    }
    return dtype.value_or(Dtype::kFloat64);
  }

  absl::Status Convert(size_t i) {
    if (!lists_[i]) return absl::OkStatus();
    const ListText& list = *lists_[i];
    Dtype dtype = CommonDtype();
    if (!flags_.read.dtype) {
      if (IsBroadcast(i)) dtype = list.dtype.value_or(ResultDtype());
      if (list.dtype && IsFloat(*list.dtype) && list.dtype != dtype) {
        return absl::InvalidArgumentError(absl::StrCat("it is ", NameOf(*list.dtype), ", not ",
                                                       NameOf(dtype), "; choose with --dtype"));
      }
      GF_RETURN_IF_ERROR(CheckIntegersFit(list, dtype));
    }
    GF_ASSIGN_OR_RETURN(operands_[i], ToArray(list, dtype));
    return absl::OkStatus();
  }

  const Shell& shell_;
  const Client& client_;
  const FmaFlags& flags_;
  std::array<Operand, 3> operands_;
  std::array<std::optional<ListText>, 3> lists_;
};

}  // namespace

absl::Status RunFma(const Shell& shell, const FmaFlags& flags) {
  if (flags.read.dtype) GF_RETURN_IF_ERROR(CheckFmaDtype(*flags.read.dtype));
  GF_ASSIGN_OR_RETURN(const Client client, shell.Connect());
  Operands operands(shell, client, flags);
  GF_RETURN_IF_ERROR(operands.Load());
  const Input a = operands[0];
  const Input b = operands[1];
  const Input c = operands[2];
  if (flags.output.keep) {
    return Keep(shell, "fma", [&](const CallOptions& options) {
      return client.FusedMultiplyAddToBuffer(a, b, c, options);
    });
  }
  ArraySpec spec = (!a.spec.shape.empty() ? a : !b.spec.shape.empty() ? b : c).spec;
  spec.dtype = operands.ResultDtype();
  GF_ASSIGN_OR_RETURN(const auto destination, Destination::Open(shell, client, flags.output, spec));
  return Deliver(shell, destination, "fma", [&](const Output& out, const CallOptions& options) {
    return client.FusedMultiplyAdd(a, b, c, out, options);
  });
}

}  // namespace gpuferry::cli
