#include "server/expr/functions/linalg/einsum.h"

#include <algorithm>
#include <array>
#include <bitset>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

#include "server/expr/functions/linalg/matrices.h"
#include "server/expr/functions/tables.h"

namespace gpuferry::server::linalg {
namespace {

// A letter's code, or for the axes of an ellipsis the numbers up to 64, which is below any letter.
using Labels = std::vector<int>;
constexpr int kLastOfEllipsis = kMaxDimensions;
constexpr int kLabelCount = 128;
using LabelSet = std::bitset<kLabelCount>;

// A tensor with a label for each axis.
struct Factor {
  int AxisOf(int label) const {
    return static_cast<int>(std::ranges::find(labels, label) - labels.begin());
  }
  LabelSet Set() const {
    LabelSet set;
    for (const int label : labels) set[label] = true;
    return set;
  }
  Labels Among(const LabelSet& set) const {
    Labels found = labels;
    std::erase_if(found, [&](int label) { return !set[label]; });
    return found;
  }
  Extents ShapeOf(const Labels& some) const {
    Extents shape;
    for (const int label : some) shape.push_back(tensor.shape()[AxisOf(label)]);
    return shape;
  }
  Tensor InOrder(const Labels& order) const {
    std::vector<int> axes;
    for (const int label : order) axes.push_back(AxisOf(label));
    return tensor.With(tensor.layout.Permute(axes));
  }

  Tensor tensor;
  Labels labels;
};

[[noreturn]] void Refuse(const std::string& why) { Throw(ErrorKind::kValue, "einsum: " + why); }

Labels Chained(Labels first, const Labels& second, const Labels& third) {
  first.insert(first.end(), second.begin(), second.end());
  first.insert(first.end(), third.begin(), third.end());
  return first;
}

// `ellipsis` is the number of axes that it stands for.
Labels Parse(std::string_view text, int ellipsis) {
  Labels labels;
  const size_t dots = text.find("...");
  for (size_t at = 0; at < text.size(); ++at) {
    if (at == dots) {
      for (int left = ellipsis; left-- > 0;) labels.push_back(kLastOfEllipsis - left);
      at += 2;
    } else if (absl::ascii_isalpha(text[at])) {
      labels.push_back(text[at]);
    } else {
      Refuse("subscripts are letters, with at most one ... for each operand");
    }
  }
  return labels;
}

// A repeated label takes the diagonal.
Factor WithoutRepeats(Factor x) {
  for (int axis = 0; axis < x.tensor.rank(); ++axis) {
    const int first = x.AxisOf(x.labels[axis]);
    if (first == axis) continue;
    Layout& layout = x.tensor.layout;
    if (layout.shape[first] != layout.shape[axis]) {
      Refuse(absl::StrCat("a subscript is repeated for axes of unequal extents in ",
                          Format(layout.shape)));
    }
    layout.strides[first] += layout.strides[axis];
    layout = layout.RemoveAxis(axis);
    x.labels.erase(x.labels.begin() + axis--);
  }
  return x;
}

// Drops the axes of extent 1 that are broadcast, so that a label has one extent everywhere.
std::array<int64_t, kLabelCount> MatchExtents(std::vector<Factor>& factors) {
  std::array<int64_t, kLabelCount> extents;
  extents.fill(1);
  for (const Factor& x : factors) {
    for (int axis = 0; axis < x.tensor.rank(); ++axis) {
      const int64_t here = x.tensor.shape()[axis];
      int64_t& extent = extents[x.labels[axis]];
      if (extent == 1) extent = here;
      if (here != 1 && here != extent) {
        Refuse(
            absl::StrCat("the extents ", extent, " and ", here, " cannot be broadcast together"));
      }
    }
  }
  for (Factor& x : factors) {
    for (int axis = x.tensor.rank(); axis-- > 0;) {
      if (x.tensor.shape()[axis] == extents[x.labels[axis]]) continue;
      x.tensor.layout = x.tensor.layout.RemoveAxis(axis);
      x.labels.erase(x.labels.begin() + axis);
    }
  }
  return extents;
}

Factor SumOthers(const Factor& x, const LabelSet& kept) {
  std::vector<int> axes;
  for (const int label : x.Among(~kept)) axes.push_back(x.AxisOf(label));
  return {Total(x.tensor, axes), x.Among(kept)};
}

// Their product, summed over all labels but those that are kept.
Factor Contract(Factor a, Factor b, const LabelSet& kept) {
  a = SumOthers(a, kept | b.Set());
  b = SumOthers(b, kept | a.Set());
  const Labels batch = a.Among(b.Set() & kept), inner = a.Among(~kept);
  const Labels rows = a.Among(~b.Set()), columns = b.Among(~a.Set());
  const auto matrices = [&](const Factor& x, const Labels& first, const Labels& second) {
    return Reshape(
        x.InOrder(Chained(batch, first, second)),
        Joined(x.ShapeOf(batch), {CountOf(x.ShapeOf(first)), CountOf(x.ShapeOf(second))}));
  };
  const Tensor product = Matmul(matrices(a, rows, inner), matrices(b, inner, columns));
  return {Reshape(product, Joined(Joined(a.ShapeOf(batch), a.ShapeOf(rows)), b.ShapeOf(columns))),
          Chained(batch, rows, columns)};
}

// Starts from the first factor, and each time takes the one that leaves the smallest result.
Factor ContractAll(std::vector<Factor> factors, const LabelSet& output) {
  const std::array extents = MatchExtents(factors);
  Factor result = factors.front();
  factors.erase(factors.begin());
  while (!factors.empty()) {
    LabelSet once, twice;
    for (const Factor& x : factors) {
      twice |= once & x.Set();
      once |= x.Set();
    }
    const auto kept_after = [&](const Factor& x) { return output | twice | (once & ~x.Set()); };
    const auto next = std::ranges::min_element(factors, {}, [&](const Factor& x) {
      const LabelSet left = (result.Set() | x.Set()) & kept_after(x);
      double size = 1;
      for (int label = 0; label < kLabelCount; ++label) {
        if (left[label]) size *= static_cast<double>(extents[label]);
      }
      return size;
    });
    result = Contract(result, *next, kept_after(*next));
    factors.erase(next);
  }
  return SumOthers(result, output);
}

}  // namespace

Tensor Einsum(std::string_view subscripts, const std::vector<Tensor>& operands) {
  if (operands.empty() || operands.size() > kMaxFactors) {
    Refuse(absl::StrCat("it takes 1 to ", kMaxFactors, " operands, not ", operands.size()));
  }
  const std::string text = absl::StrReplaceAll(subscripts, {{" ", ""}});
  const size_t arrow = text.find("->");
  const std::vector<std::string_view> terms =
      absl::StrSplit(std::string_view(text).substr(0, arrow), ',');
  if (terms.size() != operands.size()) {
    Refuse(absl::StrCat("there are subscripts for ", terms.size(), " operands, not ",
                        operands.size()));
  }

  std::vector<Factor> factors;
  std::array<int, kLabelCount> uses{};
  int ellipsis = 0;
  for (size_t i = 0; i < terms.size(); ++i) {
    const int unnamed = operands[i].rank() - static_cast<int>(Parse(terms[i], 0).size());
    const Labels labels = Parse(terms[i], unnamed);
    if (std::ssize(labels) != operands[i].rank()) {
      Refuse(absl::StrCat("operand ", i, " has the shape ", Format(operands[i].shape()), ", but ",
                          labels.size(), " subscripts"));
    }
    for (const int label : labels) ++uses[label];
    ellipsis = std::max(ellipsis, unnamed);
    factors.push_back(WithoutRepeats({operands[i], labels}));
  }

  Labels output = Parse(arrow == std::string::npos ? "..." : text.substr(arrow + 2), ellipsis);
  for (int letter = 'A'; arrow == std::string::npos && letter <= 'z'; ++letter) {
    if (uses[letter] == 1) output.push_back(letter);
  }
  LabelSet kept;
  for (const int label : output) {
    if (uses[label] == 0 || kept[label]) {
      Refuse(absl::StrCat("the output's subscript '", std::string(1, static_cast<char>(label)),
                          "' is ", kept[label] ? "repeated" : "in no operand"));
    }
    kept[label] = true;
  }
  if (ellipsis > 0 && !kept[kLastOfEllipsis]) Refuse("the output needs a ... for the unnamed axes");
  return ContractAll(std::move(factors), kept).InOrder(output);
}

}  // namespace gpuferry::server::linalg
