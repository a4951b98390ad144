// Reads each input in three ways: as a whole .npy file, as a header's text, and as the choices from
// which a valid file is made.

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

#include "client/cli/io/npy.h"
#include "tests/fuzz/fuzz_input.h"

namespace gpuferry::cli {
namespace {

// Without spare room at the end, so that AddressSanitizer sees a read past it.
using File = std::vector<std::byte>;

File ToFile(std::string_view text) {
  const auto bytes = std::as_bytes(std::span(text));
  return {bytes.begin(), bytes.end()};
}

// The header and `size` bytes in which neighbouring elements differ.
File MakeFile(size_t version, std::string_view header, size_t size) {
  std::string text = absl::StrCat("\x93NUMPY", std::string{static_cast<char>(version), 0});
  for (size_t i = 0; i < (version == 1 ? 2 : 4); ++i) {
    text += static_cast<char>(header.size() >> 8 * i);
  }
  text += header;
  for (size_t i = 0; i < size; ++i) text += static_cast<char>(i % 251);
  return ToFile(text);
}

// Works out for each byte by itself where it lies in the file.
File PlainTheSlowWay(const Npy& npy) {
  const size_t element = SizeOf(npy.spec.dtype);
  const size_t word = Traits(npy.spec.dtype).kind == 'c' ? element / 2 : element;
  File plain(npy.data.size());
  for (size_t index = 0; index < plain.size() / element; ++index) {
    size_t transposed = 0;
    for (size_t rest = index, axis = npy.spec.shape.size(); axis-- > 0;) {
      transposed = transposed * npy.spec.shape[axis] + rest % npy.spec.shape[axis];
      rest /= npy.spec.shape[axis];
    }
    const auto source = npy.data.subspan((npy.fortran_order ? transposed : index) * element);
    for (size_t byte = 0; byte < element; ++byte) {
      plain[index * element + byte] = source[npy.big_endian ? byte ^ (word - 1) : byte];
    }
  }
  return plain;
}

void RequireRoundTrip(const ArraySpec& spec, const File& plain) {
  const absl::StatusOr<std::string> header = MakeNpyHeader(spec);
  Require(header.ok() && header->size() % 64 == 0 && header->ends_with('\n'));
  File file = ToFile(*header);
  file.insert(file.end(), plain.begin(), plain.end());
  const absl::StatusOr<Npy> npy = Npy::Parse(file);
  Require(npy.ok() && npy->spec == spec && npy->IsPlain() && std::ranges::equal(npy->data, plain));
  Require(!Npy::Parse(std::span(file).first(file.size() - 1)).ok());
}

absl::StatusOr<Npy> Read(const File& file) {
  absl::StatusOr<Npy> npy = Npy::Parse(file);
  if (!npy.ok()) {
    // The message goes to a terminal.
    Require(absl::IsInvalidArgument(npy.status()) || absl::IsOutOfRange(npy.status()));
    Require(std::ranges::none_of(npy.status().message(), absl::ascii_iscntrl));
    return npy;
  }
  Require(npy->data.size() == npy->spec.ElementCount() * SizeOf(npy->spec.dtype));
  File plain(npy->data.size());
  npy->CopyPlain(plain);
  Require(plain == PlainTheSlowWay(*npy));
  RequireRoundTrip(npy->spec, plain);
  return npy;
}

// Spells a header in one of the ways that Python allows; it must mean what was chosen.
void ReadValidFile(FuzzInput input) {
  const auto pick = [&](std::initializer_list<const char*> choices) {
    return std::string(choices.begin()[input.Byte() % choices.size()]);
  };
  const auto space = [&] { return pick({"", " ", "\t", "\r\n"}); };
  const auto quoted = [&](const std::string& text) {
    const std::string quote = pick({"'", "\""});
    return space() + quote + text + quote;
  };
  const DtypeTraits& traits = AllDtypes()[input.Byte() % AllDtypes().size()];
  ArraySpec spec = {traits.dtype, Shape(input.Byte() % 5)};
  if (traits.kind == 0) return Require(!MakeNpyHeader(spec).ok());
  std::string shape;
  for (uint64_t& extent : spec.shape) {
    extent = input.Byte() % 5;
    absl::StrAppend(&shape, extent, pick({",", ", ", " ,", "L,"}));
  }
  if (spec.shape.size() > 1 && shape.ends_with(',') && input.Byte() % 2 == 0) shape.pop_back();
  const std::string order = pick({"<", ">", "=", "|", ""});
  const std::string fortran = pick({"False", "True"});
  std::vector<std::pair<std::string, std::string>> entries = {
      {"descr", quoted(order + traits.kind + std::to_string(traits.size))},
      {"fortran_order", fortran},
      {"shape", "(" + shape + ")"}};
  for (size_t n = input.Byte() % 6; n > 0; --n) std::ranges::next_permutation(entries);
  std::string header;
  for (const auto& [key, value] : entries) {
    absl::StrAppend(&header, header.empty() ? "{" : ",", quoted(key), ":");
    absl::StrAppend(&header, space(), value);
  }
  header += pick({"}", ", }", "}   \n"});

  const size_t size = spec.ElementCount() * traits.size;
  const File file = MakeFile(1 + input.Byte() % 3, header, size);
  const absl::StatusOr<Npy> npy = Read(file);
  Require(npy.ok() && npy->spec == spec && npy->data.data() + size == file.data() + file.size());
  Require(npy->big_endian == (order == ">") && npy->fortran_order == (fortran == "True"));
}

void Run(FuzzInput input) {
  Read(ToFile(input.rest())).IgnoreError();
  Read(MakeFile(2, input.rest(), 256)).IgnoreError();
  ReadValidFile(input);
}

}  // namespace
}  // namespace gpuferry::cli

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  gpuferry::cli::Run({data, size});
  return 0;
}
