#pragma once

#include <list>
#include <map>
#include <optional>

#include "launcher/watch/link.hpp"
#include "launcher/watch/messages.hpp"
#include "launcher/watch/place.hpp"

namespace yoke::watch {

/// Talks to the keepers and hooks of one node, and looks at their processes from outside.
class LocalRanks {
 public:
  /// Throws std::system_error if it cannot listen.
  explicit LocalRanks(const Place& place);

  void add_awaited(std::vector<pollfd>& descriptors) const;

  /// Takes in what has arrived. Call it after each poll.
  void receive();

  /// Adds each rank's heartbeat to the updates.
  void beat();

  void pass_on(const Order& order);

  /// Returns the updates since the last call.
  Json take_updates() { return std::exchange(updates_, Json::array()); }

 private:
  struct Hook {
    Link link;
    pid_t process = 0, thread = 0;
    std::uint64_t main_thread = 0;  ///< This is Python's name for it.
    int signal = 0;
    Clock::time_point heard;
    std::string dump;  ///< This is what faulthandler has written.
  };

  struct Rank {
    Link keeper;
    pid_t process = 0;
    Hook hook;
    Beat beat;
    double running_before = -1, queued_before = 0;
    bool ended = false;
    pid_t raiser = 0;  ///< This process has reported the rank's exception.
    Clock::time_point raiser_seen;
    std::optional<Clock::time_point> asked;  ///< A snapshot is outstanding since then.
    bool dumping = false;
  };

  struct Caller {
    Link link;
    pid_t process = 0;
    Words lines;
    Clock::time_point deadline;
  };

  void add(int number, const char* key, Json value);
  void add_beats(Json beats);
  bool identify(Caller& caller);
  void hear_keeper(int number, Rank& rank, const std::string& line);
  void hear_hook(int number, Rank& rank, const std::string& line);
  void retract_exception(int number, Rank& rank);
  void advance_snapshot(int number, Rank& rank);
  void add_snapshot(int number, Rank& rank, Snapshot snapshot);
  bool killer_has_struck();

  const Place& place_;
  Descriptor listener_;
  std::list<Caller> callers_;
  std::map<int, Rank> ranks_;
  Json updates_ = Json::array();
  std::string oom_kills_;
  std::optional<Clock::time_point> last_oom_kill_;
};

}  // namespace yoke::watch
