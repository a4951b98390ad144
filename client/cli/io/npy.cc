#include "client/cli/io/npy.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <optional>
#include <set>
#include <string_view>

#include "absl/strings/str_cat.h"

#include "client/cli/io/views.h"
#include "gpuferry/base/dtype_spelling.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"

namespace gpuferry::cli {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kHeaderAlignment = 64;

std::string_view AsText(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

absl::Status ParseDescr(std::string_view descr, Npy& npy) {
  npy.big_endian = descr.starts_with('>');
  if (const auto dtype = DtypeSpelled(descr); dtype && Traits(*dtype).kind != 0) {
    npy.spec.dtype = *dtype;
    return absl::OkStatus();
  }
  const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  if (code.starts_with('O') || code.starts_with("object")) {
    return absl::InvalidArgumentError(
        "it has the object dtype (pickled Python objects, as in a ragged array); save a numeric "
        "array instead");
  }
  return absl::InvalidArgumentError(
      absl::StrCat("its dtype ", Quote(descr),
                   " is not supported; use bool, an integer, float16, float32, "
                   "float64, complex64 or complex128"));
}

// Reads the part of Python's syntax that a header uses.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : text_(text), rest_(text) {}

  absl::Status Parse(Npy& npy) {
    std::set<std::string_view> keys;
    if (!Eat("{")) return Malformed();
    for (bool more = true; !Eat("}"); more = Eat(",")) {
      const std::optional<std::string_view> key = String();
      if (!more || !key || !Eat(":") || !keys.insert(*key).second) return Malformed();
      GF_RETURN_IF_ERROR(Value(*key, npy));
    }
    Eat("");
    return keys.size() == 3 && rest_.empty() ? absl::OkStatus() : Malformed();
  }

 private:
  absl::Status Value(std::string_view key, Npy& npy) {
    if (key == "descr") {
      if (const auto descr = String()) return ParseDescr(*descr, npy);
      if (Eat("[")) {
        return absl::InvalidArgumentError(
            "it has a structured dtype; save each field as an array of its own");
      }
    } else if (key == "fortran_order") {
      npy.fortran_order = Eat("True");
      if (npy.fortran_order || Eat("False")) return absl::OkStatus();
    } else if (key == "shape" && Tuple(npy.spec.shape)) {
      return absl::OkStatus();
    }
    return Malformed();
  }

  bool Eat(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \t\r\n")));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  std::optional<std::string_view> String() {
    const char quote = Eat("'") ? '\'' : Eat("\"") ? '"' : '\0';
    const size_t end = rest_.find(quote);
    if (quote == '\0' || end == std::string_view::npos) return std::nullopt;
    const std::string_view value = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return value;
  }

  bool Tuple(Shape& shape) {
    if (!Eat("(")) return false;
    for (bool more = true; !Eat(")"); more = Eat(",")) {
      const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), shape.emplace_back());
      if (!more || error != std::errc()) return false;
      rest_ = {end, rest_.end()};
      Eat("L");  // Python 2 wrote long integers so.
    }
    return true;
  }

  absl::Status Malformed() const {
    return absl::InvalidArgumentError(absl::StrCat("its .npy header is malformed: ", Quote(text_)));
  }

  const std::string_view text_;
  std::string_view rest_;
};

void CopyFromFortranOrder(const ArraySpec& spec, const std::byte* from, std::span<std::byte> out) {
  const size_t element = SizeOf(spec.dtype);
  const Shape& shape = spec.shape;
  Shape strides(shape.size(), element);
  for (size_t axis = 1; axis < shape.size(); ++axis) {
    strides[axis] = strides[axis - 1] * shape[axis - 1];
  }
  Shape index(shape.size(), 0);
  uint64_t offset = 0;
  for (uint64_t next = 0; next < out.size(); next += element) {
    std::memcpy(&out[next], from + offset, element);
    for (size_t axis = shape.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) break;
      offset -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
}

}  // namespace

bool Npy::HasMagic(std::span<const std::byte> file) { return AsText(file).starts_with(kMagic); }

absl::StatusOr<Npy> Npy::Parse(std::span<const std::byte> file) {
  absl::Status cut = absl::InvalidArgumentError("it is truncated inside its .npy header");
  if (!HasMagic(file)) return absl::InvalidArgumentError("it is not a .npy file");
  std::span<const std::byte> rest = file.subspan(kMagic.size());
  if (rest.size() < 6) return cut;
  const int major = std::to_integer<int>(rest[0]);
  if (const int minor = std::to_integer<int>(rest[1]); major < 1 || major > 3 || minor != 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("its .npy version is ", major, ".", minor, "; 1.0, 2.0 and 3.0 are known"));
  }
  const size_t length_bytes = major == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, &rest[2], length_bytes);
  rest = rest.subspan(2 + length_bytes);
  if (length > rest.size()) return cut;

  Npy npy;
  GF_RETURN_IF_ERROR(HeaderParser(AsText(rest.first(length))).Parse(npy));
  GF_ASSIGN_OR_RETURN(const uint64_t size, npy.spec.SizeBytes());
  rest = rest.subspan(length);
  if (size > rest.size()) {
    return absl::InvalidArgumentError(absl::StrCat("it is truncated: ", npy.spec.ToString(),
                                                   " takes ", size, " bytes, but only ",
                                                   rest.size(), " follow the header"));
  }
  npy.data = rest.first(size);
  return npy;
}

void Npy::CopyPlain(std::span<std::byte> out) const {
  if (fortran_order) {
    CopyFromFortranOrder(spec, data.data(), out);
  } else {
    std::ranges::copy(data, out.begin());
  }
  if (!big_endian) return;
  const size_t word = SizeOf(spec.dtype) / (Traits(spec.dtype).kind == 'c' ? 2 : 1);
  for (uint64_t next = 0; next < out.size(); next += word) {
    std::ranges::reverse(out.subspan(next, word));
  }
}

absl::StatusOr<std::string> MakeNpyHeader(const ArraySpec& spec) {
  const DtypeTraits& traits = Traits(spec.dtype);
  if (traits.kind == 0) {
    return absl::InvalidArgumentError(
        absl::StrCat(".npy has no ", traits.name, "; write a raw file instead"));
  }
  std::string text = absl::StrCat(
      "{'descr': '", traits.size == 1 ? "|" : "<", std::string(1, traits.kind), traits.size,
      "', 'fortran_order': False, 'shape': ", FormatShape(spec.shape), ", }");
  // Version 1 always does: 64 dimensions need far less than its 65535 bytes.
  const size_t unpadded = kMagic.size() + 4 + text.size() + 1;
  text.append(-unpadded % kHeaderAlignment, ' ').push_back('\n');
  const char version_and_length[] = {1, 0, static_cast<char>(text.size()),
                                     static_cast<char>(text.size() >> 8)};
  return std::string(kMagic).append(version_and_length, 4).append(text);
}

}  // namespace gpuferry::cli
