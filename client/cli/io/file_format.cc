#include "client/cli/io/file_format.h"

#include <algorithm>
#include <filesystem>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

#include "client/cli/io/views.h"

namespace gpuferry::cli {
namespace {

using std::string_view_literals::operator""sv;

// Raw files go by too many names (.dat, .f32, .img, .out, none) to list those instead.
constexpr std::string_view kOtherExtensions =
    // Text and documents
    " csv tsv psv ssv tab txt text asc ascii prn log md markdown rst tex rtf pdf doc docx odt ppt"
    " pptx json jsonl ndjson json5 geojson xml html htm yaml yml toml ini cfg conf sql ipynb py sh"
    " js cpp arff libsvm mtx md5 sha1 sha256"
    // Tables, arrays and models
    " xls xlsx xlsm xlsb ods numbers parquet parq pq arrow arrows ipc feather orc avro db sqlite"
    " sqlite3 duckdb dta sav sas7bdat rds rda rdata npz mat h5 h5ad hdf hdf4 hdf5 he5 nc nc4 cdf "
    "netcdf"
    " zarr fits fit fts grib grib2 grb nii nrrd mha dcm vtk ply root jld jld2 pkl pickle joblib pt"
    " pth ckpt safetensors gguf onnx pb tfrecord tflite keras msgpack bson cbor"
    // Archives
    " gz gzip tgz bz2 tbz2 xz txz lz lz4 lzma zst zstd br snappy zip 7z rar tar"
    // Images, sound and video
    " png jpg jpeg jp2 gif bmp tif tiff webp avif heic svg eps exr pbm pgm ppm pnm pfm wav aif aiff"
    " flac mp3 m4a aac ogg opus mp4 mov avi mkv webm ";
constexpr std::string_view kBackupExtensions = " bak backup old orig copy ";
constexpr std::string_view kDocuments = " readme license licence notice changelog makefile ";

bool IsAmong(std::string_view words, std::string_view word) {
  return Contains(words, absl::StrCat(" ", ToAbsl(word), " "));
}

// One byte for each code unit, without the byte order mark. Only ASCII keeps its meaning.
std::string Narrow(std::string_view text) {
  for (const std::string_view mark :
       {"\xff\xfe\0\0"sv, "\0\0\xfe\xff"sv, "\xff\xfe"sv, "\xfe\xff"sv}) {
    if (!text.starts_with(mark)) continue;
    std::string narrow;
    for (size_t at = mark.size(); at + mark.size() <= text.size(); at += mark.size()) {
      std::string unit(text.substr(at, mark.size()));
      if (mark[0] != '\xff') std::ranges::reverse(unit);
      narrow += unit.find_first_not_of('\0', 1) == std::string::npos ? unit[0] : '\x80';
    }
    return narrow;
  }
  return std::string(text.substr(text.starts_with("\ufeff") ? 3 : 0));
}

bool IsNumber(std::string_view field) {
  field.remove_prefix(std::min(field.size(), field.find_first_not_of("\"[(")));
  field = field.substr(0, field.find_last_not_of("\"])}") + 1);
  double number = 0;
  // Also as Fortran and NumPy write them: 1.5D+00 and 1.5+2j.
  return absl::SimpleAtod(ToAbsl(field), &number) || field == "True" || field == "False" ||
         (field.size() > 4 && field.find_first_not_of("0123456789+-.eDj") == field.npos);
}

}  // namespace

NamedFormat FormatNamedBy(const std::string& path) {
  std::string name = absl::AsciiStrToLower(std::filesystem::path(path).filename().string());
  name.erase(name.find_last_not_of("~. \t\r\n") + 1);
  std::vector<std::string_view> parts = Split(name, '.');
  while (parts.size() > 1 && (IsAmong(kBackupExtensions, parts.back()) ||
                              std::ranges::all_of(parts.back(), absl::ascii_isdigit))) {
    parts.pop_back();
  }
  const std::string_view last = parts.back();
  if (IsAmong(parts.size() > 1 ? kOtherExtensions : kDocuments, last)) return NamedFormat::kOther;
  if (parts.size() == 1) return NamedFormat::kNone;
  if (last == "npy") return NamedFormat::kNpy;
  return last == "bin" || last == "raw" ? NamedFormat::kRaw : NamedFormat::kNone;
}

bool IsNpz(std::string_view start) {
  constexpr size_t kEmptyZipBytes = 22;
  return (start.starts_with("PK\x03\x04") && Contains(start, ".npy")) ||
         (start.starts_with("PK\x05\x06") && start.size() == kEmptyZipBytes);
}

bool IsNumbersAsText(std::string_view start) {
  if (start.size() < 4) return false;
  const std::string text = Narrow(start);
  if (text.find_first_not_of("0123456789+-.eE,; \t\r\n[]") == text.npos) {
    return std::ranges::any_of(text, absl::ascii_isdigit) &&
           text.find_first_of(", \t\r\n") != text.npos;
  }
  const auto binary = [](char c) { return absl::ascii_iscntrl(c) && !absl::ascii_isspace(c); };
  if (std::ranges::any_of(text, binary) || !(Contains(text, '\n') || text.starts_with("{\"")))
    return false;
  const std::vector<std::string_view> fields = Split(text, absl::ByAnyChar(",;:| \t\r\n"));
  // A few raw values can spell a number by chance, so less tidy text must show more of them.
  const bool tidy = start.size() >= 8 && std::ranges::all_of(text, absl::ascii_isascii);
  const int needed = text.ends_with('\n') ? 1 : tidy ? 2 : 8;
  return std::ranges::count_if(fields, IsNumber) >= needed;
}

}  // namespace gpuferry::cli
