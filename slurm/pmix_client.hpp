#pragma once

#include <chrono>
#include <string>
#include <vector>

namespace yoke::slurm {

/// This process's connection to the PMIx server that started it: Slurm's, or yoke-stage's. For start-up only, as each
/// exchange sends all earlier ones again.
class PmixClient {
 public:
  /// Throws std::runtime_error, with the usual cures, if there is no server or it refuses.
  PmixClient();
  ~PmixClient();
  PmixClient(const PmixClient&) = delete;
  PmixClient& operator=(const PmixClient&) = delete;

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }

  /// Returns what each rank gave. A key may be used once in a step.
  /// Throws std::runtime_error if one has not joined in time.
  std::vector<std::string> exchange(const std::string& key, const std::string& mine, std::chrono::seconds limit);

  /// A key that begins with `stem` and that no earlier process with this rank has used.
  [[nodiscard]] std::string unused_key(const std::string& stem) const;

  /// After an exchange has failed: the ranks that have not given their part, and those that have. Ranks on other nodes
  /// are in neither list if the server cannot ask about them.
  [[nodiscard]] std::pair<std::vector<int>, std::vector<int>> roll_call(const std::string& key) const;

  /// Ends the whole step.
  static void abort(int status);

 private:
  std::string name_space_;
  int rank_ = 0;
  int size_ = 1;
  bool fence_pending_ = false;
};

}  // namespace yoke::slurm
