#include "client/cli/file_format.h"

#include <algorithm>
#include <filesystem>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace gpuferry::cli {
namespace {

// Raw files go by too many names (.dat, .f32, .img, .out, none) to list those instead.
constexpr std::string_view kOtherExtensions =
    // Text and documents
    " csv tsv psv ssv tab txt text asc ascii prn log md markdown rst tex rtf pdf doc docx odt ppt"
    " pptx json jsonl ndjson json5 geojson xml html htm yaml yml toml ini cfg conf sql ipynb py sh"
    " js cpp arff libsvm mtx md5 sha1 sha256"
    // Tables, arrays and models
    " xls xlsx xlsm xlsb ods numbers parquet parq pq arrow arrows ipc feather orc avro db sqlite"
    " sqlite3 duckdb dta sav sas7bdat rds rda rdata npz mat h5 hdf hdf4 hdf5 he5 nc nc4 cdf netcdf"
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
  return absl::StrContains(words, absl::StrCat(" ", word, " "));
}

}  // namespace

NamedFormat FormatNamedBy(const std::string& path) {
  std::string name = absl::AsciiStrToLower(std::filesystem::path(path).filename().string());
  name.erase(name.find_last_not_of("~. \t\r\n") + 1);
  std::vector<std::string_view> parts = absl::StrSplit(name, '.');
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

}  // namespace gpuferry::cli
