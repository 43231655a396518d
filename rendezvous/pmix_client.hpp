#pragma once

#include <chrono>
#include <string>
#include <vector>

namespace yoke::rendezvous {

/// Connects this process to the PMIx server that started it, which is Slurm's or yoke-stage's. Use
/// it only at start-up, because each exchange resends the data of all earlier ones.
class PmixClient {
 public:
  /// Throws std::runtime_error if no server accepts the connection. The message gives the usual
  /// fixes.
  PmixClient();
  ~PmixClient();
  PmixClient(const PmixClient&) = delete;
  PmixClient& operator=(const PmixClient&) = delete;

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }

  /// All-gathers one string from each rank. A key may be used only once in a job step.
  /// Throws std::runtime_error if a rank has not joined within `limit`.
  std::vector<std::string> exchange(const std::string& key, const std::string& mine,
                                    std::chrono::seconds limit);

  /// Returns a key that begins with `stem` and that no earlier process with this rank has used.
  [[nodiscard]] std::string unused_key(const std::string& stem) const;

  /// Finds out who took part in an exchange that has failed. Returns the missing ranks first, and
  /// the ranks that contributed second. Ranks on other nodes are in neither list if the server
  /// cannot ask about them.
  [[nodiscard]] std::pair<std::vector<int>, std::vector<int>> roll_call(
      const std::string& key) const;

  /// Ends the whole job step.
  static void abort(int status);

 private:
  std::string name_space_;
  int rank_ = 0;
  int size_ = 1;
  bool fence_pending_ = false;
};

}  // namespace yoke::rendezvous
