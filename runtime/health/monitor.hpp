#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "runtime/comm/progress.hpp"
#include "runtime/comm/ucx_transport.hpp"
#include "runtime/health/failure_detector.hpp"
#include "runtime/health/stall.hpp"

namespace yoke::health {

/// A thread that feeds failure detectors, and ends the job step when a rank fails. It says which.
class Monitor {
 public:
  struct Setup {
    int rank = 0;
    std::vector<std::string> names;  ///< Each is like "rank 1 on n1 (GPU 0000:06:00.0)".
    std::unique_ptr<comm::UcxTransport> transport;  ///< Without one, a rank watches only itself.
    std::function<void()> before_exit;              ///< It is given two seconds.
    std::chrono::seconds silence{};  ///< A neighbour that is unheard for so long is frozen.
  };

  Monitor(Setup setup, comm::ProgressCounters& counters);

  /// Leaves the ring once the neighbours do. An unsupervised rank waits only two seconds for them.
  ~Monitor();

  /// Ends the job step for a fault of this rank. If the fault `may_be_an_echo` of another rank's,
  /// that rank is given time to be named first.
  [[noreturn]] void fail(const std::string& what, bool may_be_an_echo);

 private:
  using Clock = comm::Clock;
  enum class State : std::uint8_t { running, leaving, failed };

  struct Heartbeat {
    int rank = 0;
    State state = State::running;
    std::uint64_t job_progress = 0;  ///< It grows while any rank makes progress.
    comm::Activity activity{};
  };

  struct Neighbour {
    int rank;
    FailureDetector detector;
    Heartbeat last{};
    std::optional<Clock::time_point> lost_at{};
  };

  struct Outgoing {
    Heartbeat beat;
    comm::UcxTransport::Transfer transfer;
  };

  void watch();
  bool listen();
  void send(State state);
  void check_neighbour(Neighbour& neighbour);
  void check_self();
  [[nodiscard]] bool may_leave(Clock::time_point since) const;
  [[nodiscard]] Heartbeat own_beat(State state) const;
  void listen_for(Clock::duration time);
  [[noreturn]] void end_job(const Heartbeat& culprit, const std::string& what);
  [[noreturn]] void exit();

  Setup setup_;
  comm::ProgressCounters& counters_;
  std::vector<Neighbour> neighbours_;  ///< The previous rank comes first.
  Heartbeat incoming_;
  comm::UcxTransport::Transfer receiving_;
  std::list<Outgoing> outgoing_;
  const Clock::time_point started_ = Clock::now();
  std::uint64_t job_progress_ = 0;
  FailureDetector self_;
  comm::StallTimer deserted_{std::chrono::seconds(5)};
  std::uint64_t ticks_not_waiting_ = 0;  ///< It keeps deserted_ from running out.
  FailureDetector::Beat last_own_beat_;
  std::optional<StallObserver> stall_observer_;

  std::atomic<bool> leaving_ = false;
  std::mutex fault_mutex_;
  std::string fault_;
  Clock::time_point fault_due_;
  std::thread thread_;
};

}  // namespace yoke::health
