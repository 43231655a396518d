#pragma once

#include <memory>

#include "runtime/bootstrap/communicators.hpp"
#include "runtime/health/monitor.hpp"

namespace yoke::bootstrap {

/// The World of a rank that has met the others. It is ready once connect() has returned.
class JoinedWorld : public World {
 public:
  /// Starts the monitor.
  JoinedWorld(StartedRank started, std::chrono::seconds timeout);
  ~JoinedWorld() override;

  /// Collective. It is apart from the constructor so that its errors can go through fail().
  void connect();

  /// Says that the process will end without destroying the program's own objects.
  void skip_unwinding();

  comm::Group& split(const std::vector<int>& ranks) { return communicators_.split(*this, ranks); }
  comm::ProgressCounters& counters() { return counters_; }

  [[noreturn]] void fail(const std::string& what, bool may_be_an_echo) {
    monitor_->fail(what, may_be_an_echo);
  }

  [[nodiscard]] int rank() const override { return started_.rank; }
  [[nodiscard]] const std::vector<Member>& members() const override { return members_; }
  [[nodiscard]] std::optional<int> cuda_device() const override { return started_.gpu.ordinal; }
  comm::Group& host() override { return communicators_.host(); }
  comm::Group& device() override { return communicators_.device(); }
  ncclComm* open_nccl() override;
  void together(const std::function<void()>& work) override;
  bool supervise(bool on) override;
  void progress() override { ++counters_.own; }
  void progress(const char* activity, std::int64_t step) override;
  [[nodiscard]] int stop_signal() const override;

 private:
  comm::ProgressCounters counters_;
  StartedRank started_;
  std::vector<Member> members_;
  Communicators communicators_;
  std::unique_ptr<health::Monitor> monitor_;
};

}  // namespace yoke::bootstrap
