#pragma once

#include <filesystem>

#include "launcher/watch/place.hpp"
#include "launcher/watch/rank_state.hpp"
#include "yoke/telemetry.hpp"

namespace yoke::watch {

/// Writes the folder of --yoke-out, if there is one. After a failure it warns once, and writes no
/// more.
class Record {
 public:
  explicit Record(const Place& place);

  [[nodiscard]] bool is_kept() const { return !folder_.empty(); }

  /// Appends a line to timing.jsonl, if there have been optimizer steps since the last.
  void add_timing(const Ranks& ranks);

  /// Appends a finding and all ranks' stacks to stacks.txt, which only the user can read.
  void add_stacks(const Ranks& ranks, const std::string& finding);

  void write_summary(const Ranks& ranks, const std::string& status, const Verdict& verdict,
                     const std::vector<int>& stragglers);

 private:
  template <class Write>
  void attempt(Write write);
  void append(const char* name, const std::string& text, mode_t mode) const;

  std::filesystem::path folder_;
  std::string program_;
  std::int64_t logged_step_ = 0;
  double logged_seconds_ = 0;
};

}  // namespace yoke::watch
