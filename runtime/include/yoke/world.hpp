#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "yoke/communicator.hpp"

struct ncclComm;

namespace yoke {

enum class Device { automatic, cuda, cpu };

struct WorldOptions {
  /// `automatic` is CUDA if the ranks were given GPUs, even if CUDA then cannot use them.
  Device device = Device::automatic;
  /// The longest that a rank may make no progress.
  std::chrono::seconds timeout{300};
};

struct Member {
  int node = 0;
  std::string host;
  std::string gpu;  ///< its PCI address, else its UUID or index; empty if it has none
  std::vector<int> cpus, spare_cpus;
  int machine = 0;  ///< the first rank on the same kernel, which several nodes may share
};

/// As in "n1, GPU 0000:06:00.0, CPUs 16-31 (spare 0-15)".
std::string describe(const Member& member);

struct SharedMemory {
  std::shared_ptr<std::uint8_t> data;  ///< zeroed; pages take up memory once they are written
  bool first = true;                   ///< true on one of the ranks that share it
};

/// The ranks of a job. Calls that are marked "collective" must be made by all of them.
///
/// There is one policy for failure: the whole job stops, and one line on standard error names the cause. A rank that
/// dies, throws or stalls is named by a thread that watches over it, which then ends the process with status 1.
class World {
 public:
  virtual ~World() = default;

  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] int size() const { return static_cast<int>(members().size()); }
  [[nodiscard]] virtual const std::vector<Member>& members() const = 0;

  /// The CUDA ordinal of this rank's GPU, which is already the current device. Nothing if it computes on the CPU.
  [[nodiscard]] virtual std::optional<int> cuda_device() const = 0;

  /// For host memory.
  virtual Communicator& host() = 0;
  /// For the memory of the device that computes.
  virtual Communicator& device() = 0;

  /// Collective: a new NCCL communicator over all ranks, as ncclCommInitRank would give. It is the caller's to use and
  /// destroy. Unless each rank has a GPU of its own, the job stops with status 2.
  virtual ncclComm* open_nccl() = 0;

  /// On rank 0, writes a line on standard error, after the program's name.
  void say(const std::string& line) const;

  /// Collective: what each rank gave.
  std::vector<std::string> gather(const std::string& mine);
  /// Collective: what rank 0 gave.
  std::string broadcast(std::string text);
  /// Collective: memory that the ranks of a node have in common. It leaves no file behind.
  SharedMemory share(std::size_t bytes);

  /// Collective: runs `work`, which makes no collective call. If it throws on any rank, the first such error is printed
  /// once and the ranks stop(): with status 2 for std::invalid_argument, else 1.
  virtual void together(const std::function<void()>& work) = 0;

  /// Collective: ends the program with this exit status. It throws something that is no std::exception; let that pass.
  [[noreturn]] void stop(int status);

  /// While it is on, a rank that makes no progress for the time-out is stuck, and signals are noted for stop_signal()
  /// and have no other effect. Returns what it was.
  virtual bool supervise(bool on) = 0;

  /// Says that this rank is not stuck. Any thread may call it. Collectives count as progress by themselves.
  virtual void progress() = 0;
  /// The same, and what to report should this rank fail: "in `activity`, after step `step`".
  virtual void progress(const char* activity, std::int64_t step) = 0;

  /// The last of TERM, INT, HUP, USR1 and USR2 that this rank has had, or 0. Only a later, second INT ends a rank.
  [[nodiscard]] virtual int stop_signal() const = 0;
};

/// Joins the job's other ranks, or ends the program with the reason. Call it first in main(), and keep the result to
/// the end: a process that is not yet a rank is replaced by ranks that run the same command, one on each of its GPUs.
///
/// Supervision is off. YOKE_COMPUTE, if it is cpu or cuda, settles Device::automatic.
[[nodiscard]] std::shared_ptr<World> join_world(const WorldOptions& options = {});

/// The same around `body`, which is supervised and is unwound by stop(). Returns the exit status for main().
int run(const WorldOptions& options, const std::function<int(World&)>& body);

/// The file of one of this installation's modules, for dlopen(). $ORIGIN will not do, as UCX stands in for that call.
std::string module_path(const std::string& name);

/// The bytes of memory that this job can still take on this node.
std::int64_t available_memory();

}  // namespace yoke
