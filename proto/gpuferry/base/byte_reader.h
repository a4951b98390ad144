#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

namespace gpuferry {

// Copies what fits from the front of `from`, drops it there and returns its size.
inline size_t TakeFront(std::span<const std::byte>& from, std::span<std::byte> into) {
  const size_t size = std::min(from.size(), into.size());
  std::copy_n(from.begin(), size, into.begin());
  from = from.subspan(size);
  return size;
}

// Reads bytes that lie in several pieces, front to back. Does not own them.
class ByteReader {
 public:
  ByteReader() = default;
  explicit ByteReader(std::span<const std::byte> bytes) { Append(bytes); }

  void Append(std::span<const std::byte> piece) {
    if (piece.empty()) return;
    pieces_.push_back(piece);
    remaining_ += piece.size();
  }

  uint64_t remaining() const { return remaining_; }

  // The next contiguous bytes, which stay unread. Requires remaining() > 0.
  std::span<const std::byte> Peek() const { return pieces_[next_]; }

  // Returns the next contiguous bytes, `limit` at most. Requires remaining() > 0.
  std::span<const std::byte> Next(uint64_t limit) {
    std::span<const std::byte>& piece = pieces_[next_];
    const auto taken = piece.first(std::min<uint64_t>(limit, piece.size()));
    piece = piece.subspan(taken.size());
    if (piece.empty()) ++next_;
    remaining_ -= taken.size();
    return taken;
  }

  // Splits off the next `size` bytes. Requires remaining() >= size.
  ByteReader Take(uint64_t size) {
    ByteReader part;
    while (part.remaining() < size) part.Append(Next(size - part.remaining()));
    return part;
  }

  // Fills `out`. Requires remaining() >= out.size().
  void Read(std::span<std::byte> out) {
    while (!out.empty()) {
      const auto piece = Next(out.size());
      // A carrier may have received them there.
      if (piece.data() != out.data()) std::memcpy(out.data(), piece.data(), piece.size());
      out = out.subspan(piece.size());
    }
  }

 private:
  std::vector<std::span<const std::byte>> pieces_;
  size_t next_ = 0;
  uint64_t remaining_ = 0;
};

}  // namespace gpuferry
