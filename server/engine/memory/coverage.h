#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>

namespace gpuferry::server {

// Which bytes of a buffer have been written.
class Coverage {
 public:
  void Add(uint64_t begin, uint64_t end) {
    if (begin == end) return;
    auto run = runs_.upper_bound(begin);
    if (run != runs_.begin() && std::prev(run)->second >= begin) --run;
    while (run != runs_.end() && run->first <= end) {
      begin = std::min(begin, run->first);
      end = std::max(end, run->second);
      bytes_ -= run->second - run->first;
      run = runs_.erase(run);
    }
    runs_.emplace(begin, end);
    bytes_ += end - begin;
  }

  uint64_t bytes() const { return bytes_; }
  size_t runs() const { return runs_.size(); }

 private:
  std::map<uint64_t, uint64_t> runs_;  // begin to end; they neither overlap nor touch
  uint64_t bytes_ = 0;
};

}  // namespace gpuferry::server
