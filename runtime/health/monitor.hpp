#pragma once

#include <array>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "runtime/comm/ucx_transport.hpp"
#include "runtime/health/pulse.hpp"

namespace yoke::health {

/// A thread that ends the job when a rank fails, and says which.
///
/// The ranks form a ring, and each sends heartbeats to its two neighbours. A rank that dies or falls silent is named by
/// the next one. A rank that is alive, is not waiting for others and makes no progress names itself. Either way, the
/// verdict travels round the ring, and every process exits with status 1.
class Monitor {
 public:
  struct Setup {
    int rank = 0;
    std::vector<std::string> names;                 ///< of all ranks, as in "rank 1 on n1 (GPU 0000:06:00.0)"
    std::unique_ptr<comm::UcxTransport> transport;  ///< with none, a rank watches only itself
    std::function<void()> before_exit;              ///< given two seconds
  };

  Monitor(Setup setup, Pulse& pulse);

  /// Leaves the ring in good order, once the neighbours do. Without supervision it waits only two seconds for them.
  ~Monitor();

  /// Ends the job for a fault of this rank. If it `may_be_an_echo` of another rank's, that one gets time to be named.
  [[noreturn]] void fail(const std::string& what, bool may_be_an_echo);

 private:
  enum class State : std::uint8_t { running, leaving, failed };

  struct Beat {
    int rank = 0;
    State state = State::running;
    std::uint64_t news = 0;  ///< grows while any rank makes progress
    std::int64_t step = 0;
    std::array<char, 32> activity{"start-up"};
  };

  struct Neighbour {
    int rank;
    Patience silence;
    Beat last{};
    std::uint64_t beats = 0;
    std::optional<Clock::time_point> lost_at{};
  };

  struct Outgoing {
    Beat beat;
    comm::UcxTransport::Transfer transfer;
  };

  void watch();
  bool listen();
  void send(State state);
  void judge(Neighbour& neighbour);
  void judge_self();
  [[nodiscard]] bool may_leave(Clock::time_point since) const;
  [[nodiscard]] Beat own_beat(State state) const;
  void linger(Clock::duration time);
  [[noreturn]] void end_job(const Beat& culprit, const std::string& what);
  [[noreturn]] void exit();

  Setup setup_;
  Pulse& pulse_;
  std::vector<Neighbour> neighbours_;  ///< the previous rank first
  Beat incoming_;
  comm::UcxTransport::Transfer receiving_;
  std::list<Outgoing> outgoing_;
  const Clock::time_point started_ = Clock::now();
  std::uint64_t news_ = 0;
  Patience stall_, deserted_{std::chrono::seconds(5)};
  std::uint64_t ticks_waiting_ = 0, ticks_not_waiting_ = 0;  ///< which keep stall_ and deserted_ from running out

  std::atomic<bool> leaving_ = false;
  std::mutex fault_mutex_;
  std::string fault_;
  Clock::time_point fault_due_;
  std::thread thread_;
};

}  // namespace yoke::health
