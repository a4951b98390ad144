#include "server/device/cpu/primitives/scan.h"

#include <algorithm>
#include <array>
#include <vector>

#include "server/expr/operations.h"

namespace gpuferry::server::on_cpu {
namespace {

// The most totals that run side by side.
constexpr int64_t kMaxWidth = 1024;

// An element is kParts of Part, and so is its total of Wide: two for a complex number. A step is
// one row of a strip, which is a part of the inner axis.
template <typename Part, typename Wide, int kParts>
class Scanner final : public SteppedWork {
  using Total = std::array<Wide, kParts>;
  using Element = std::array<Part, kParts>;

 public:
  Scanner(const Scan& scan, const RoutineCall& call)
      : sums_(scan.combine == Combine::kSum),
        in_(ElementsOf<Element>(call.inputs[0])),
        restarts_(call.inputs.size() > 1 ? ElementsOf<uint8_t>(call.inputs[1]) : nullptr),
        out_(ElementsOf<Element>(call.results[0])),
        length_(call.inputs[0].layout.shape[1]),
        inner_(call.inputs[0].layout.shape[2]),
        strips_(DivideUp(inner_, kMaxWidth)),
        totals_(std::min(inner_, kMaxWidth)) {
    steps = call.inputs[0].layout.shape[0] * strips_ * length_;
    step_cost = 2 * kParts * (std::ssize(totals_) + 1);
  }

  void Run(int64_t begin, int64_t end) override {
    while (begin < end) {
      const int64_t strip = begin / length_;
      const int64_t first_row = begin % length_;
      const int64_t rows = std::min(length_ - first_row, end - begin);
      const int64_t column = strip % strips_ * kMaxWidth;
      const int64_t width = std::min(kMaxWidth, inner_ - column);
      for (int64_t row = first_row; row < first_row + rows; ++row) {
        const int64_t start = (strip / strips_ * length_ + row) * inner_ + column;
        for (int64_t i = 0; i < width; ++i) Take(start + i, row == 0, totals_[i]);
      }
      begin += rows;
    }
  }

 private:
  void Take(int64_t at, bool first, Total& total) {
    Total value;
    for (int part = 0; part < kParts; ++part) value[part] = in_[at][part];
    total = first || (restarts_ != nullptr && restarts_[at] != 0) ? value : Merge(total, value);
    for (int part = 0; part < kParts; ++part) out_[at][part] = static_cast<Part>(total[part]);
  }

  Total Merge(Total a, Total b) const {
    const auto merge = [&](auto x, auto y) {
      return sums_ ? operations::Add(x, y) : operations::Multiply(x, y);
    };
    if constexpr (kParts == 1) {
      return {merge(a[0], b[0])};
    } else {
      using Complex = operations::Complex<Wide>;
      const Complex total = merge(Complex{a[0], a[1]}, Complex{b[0], b[1]});
      return {total.real, total.imag};
    }
  }

  const bool sums_;
  const Element* const in_;
  const uint8_t* const restarts_;
  Element* const out_;
  const int64_t length_;
  const int64_t inner_;
  const int64_t strips_;
  std::vector<Total> totals_;
};

}  // namespace

std::unique_ptr<SteppedWork> PrepareScan(const Scan& scan, const RoutineCall& call) {
  switch (call.inputs[0].dtype) {
    case Dtype::kFloat32:
      return std::make_unique<Scanner<float, double, 1>>(scan, call);
    case Dtype::kFloat64:
      return std::make_unique<Scanner<double, double, 1>>(scan, call);
    case Dtype::kComplex64:
      return std::make_unique<Scanner<float, double, 2>>(scan, call);
    case Dtype::kComplex128:
      return std::make_unique<Scanner<double, double, 2>>(scan, call);
    default:
      return std::make_unique<Scanner<uint64_t, uint64_t, 1>>(scan, call);
  }
}

}  // namespace gpuferry::server::on_cpu
