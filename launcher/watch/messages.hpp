#pragma once

// An update travels up the tree. It is an object with a rank's number under "rank", and one of:
//
//   member      where the rank runs; it comes first
//   snapshot    a Snapshot, in answer to Order::snapshot
//   exception   the Exception that has ended the rank's Python program, or null if the rank goes on
//   signalled   the job step was asked to stop, with this signal
//   exit        an Exit
//
// Twice a second, a watcher sends its node's number under "node", and under "beats" the packed Beat
// of each rank whose process is not stopped. A rank's last precedes its exit.
// Any part may also send "dismiss", which ends the watch. If its value is a text, that says what
// has gone wrong. An Order travels down the tree, to the keepers.

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

#include "base/json.hpp"
#include "yoke/world.hpp"

namespace yoke {
YOKE_STORED_MEMBERS(Member, node, host, gpu, cpus, spare_cpus)
}

namespace yoke::watch {

struct Frame {
  std::string file;
  int line = 0;
  std::string function;

  bool operator==(const Frame&) const = default;
};

inline void to_json(nlohmann::json& list, const Frame& frame) {
  list = {frame.file, frame.line, frame.function};
}
inline void from_json(const nlohmann::json& list, Frame& frame) {
  frame = {list.at(0), list.at(1), list.at(2)};
}

/// The outermost frame comes first.
using Stack = std::vector<Frame>;

struct Beat {
  std::uint64_t progress = 0;  ///< It counts collectives, and `steps`.
  bool waiting = false;        ///< The rank has waited for others ever since its last beat.
  bool on_gpu = false;
  /// These are the main thread's seconds from the first collective to the last. In `collective`,
  /// one was unfinished. The thread may have been computing meanwhile.
  double compute = 0, data = 0, saving = 0, collective = 0;
  /// In the same time, the main thread has run so long, and has waited so long for a core.
  double running = 0, queued = 0;
  std::int64_t steps = 0, samples = 0;  ///< They are counted only under --yoke-out.

  [[nodiscard]] double seconds() const { return compute + data + saving + collective; }
};
YOKE_STORED_MEMBERS(Beat, progress, waiting, on_gpu, compute, data, saving, collective, running,
                    queued, steps, samples)

/// Node 0 reads every rank's beats, so they travel as lists, which cost far less to parse than
/// objects. The rank's number comes first.
template <class MaybeConstBeat, class Number>
auto packed(Number& rank, MaybeConstBeat& beat) {
  return std::tie(rank, beat.progress, beat.waiting, beat.on_gpu, beat.compute, beat.data,
                  beat.saving, beat.collective, beat.running, beat.queued, beat.steps,
                  beat.samples);
}

inline std::pair<int, Beat> unpacked(const nlohmann::json& list) {
  std::pair<int, Beat> found;
  std::size_t next = 0;
  std::apply([&](auto&... members) { (list.at(next++).get_to(members), ...); },
             packed(found.first, found.second));
  return found;
}

/// Describes what a rank waits in. It has only a name if no flight recorder shows the wait, and no
/// name if the rank does not wait.
struct Collective {
  std::string name;  ///< This is PyTorch's, such as "nccl:all_reduce".
  std::string group;
  std::vector<int> members;  ///< It is empty if the group has all ranks.
  std::int64_t number = 0;
  std::string shape;
};
YOKE_STORED_MEMBERS(Collective, name, group, members, number, shape)

struct Snapshot {
  Stack stack;  ///< This is the main thread's. It is empty if the hook is not in the process.
  std::vector<Stack> other_threads;
  Collective collective;
  /// These frames were in most of the recent samples in which the rank did not wait, each with its
  /// share of those samples.
  Stack hot_stack;
  std::vector<double> hot_shares;
  bool holds_gil = false;  ///< The hook's thread could not run.
  bool in_kernel = false;  ///< The main thread was in an uninterruptible wait.
};
YOKE_STORED_MEMBERS(Snapshot, stack, other_threads, collective, hot_stack, hot_shares, holds_gil,
                    in_kernel)

struct Exception {
  std::string text;
  Stack stack;
  Collective collective;  ///< This is the last that the rank had begun.
};
YOKE_STORED_MEMBERS(Exception, text, stack, collective)

struct Exit {
  int wait_status = 0;
  bool out_of_memory = false;  ///< The node's out-of-memory killer had just ended a process.
};
YOKE_STORED_MEMBERS(Exit, wait_status, out_of_memory)

struct Order {
  enum class Kind : std::uint8_t {
    beat,
    snapshot,
    terminate,
    kill,
    release,  ///< The keeper of `culprit` exits with `status`, and the others with 0.
    dismiss,  ///< Each keeper exits as its rank does.
  };
  static constexpr int all_ranks = -1;

  Kind kind = Kind::beat;
  int culprit = all_ranks;
  int status = 0;
};
YOKE_STORED_MEMBERS(Order, kind, culprit, status)

}  // namespace yoke::watch
