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
  /// `automatic` means CUDA if the ranks were given GPUs, even if CUDA then cannot use them.
  Device device = Device::automatic;
  /// The job fails if a rank makes no progress for this long.
  std::chrono::seconds timeout{300};
};

/// Where one rank runs.
struct Member {
  int node = 0;
  std::string host;
  /// This is the GPU's PCI address, or else its UUID or index. It is empty if the rank has no GPU.
  std::string gpu;
  std::vector<int> cpus, spare_cpus;
  /// This is the lowest rank that runs on the same kernel. Several Slurm nodes may share a kernel.
  int machine = 0;
};

/// Returns text such as "n1, GPU 0000:06:00.0, CPUs 16-31 (spare 0-15)".
std::string describe(const Member& member);

struct SharedMemory {
  /// The memory starts as zeros. A page takes up memory only once it is written.
  std::shared_ptr<std::uint8_t> data;
  /// This is true on exactly one of the ranks that share the memory.
  bool first = true;
};

/// The ranks of a job. Calls that are marked "collective" must be made by all of them.
///
/// There is one policy for failure: the whole job stops, and one line on standard error names the
/// cause. A monitor thread names a rank that dies, throws or stalls, and then ends the process with
/// status 1.
class World {
 public:
  virtual ~World() = default;

  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] int size() const { return static_cast<int>(members().size()); }
  [[nodiscard]] virtual const std::vector<Member>& members() const = 0;

  /// Returns the CUDA ordinal of this rank's GPU, which is already the current device. Returns
  /// nothing if the rank computes on the CPU.
  [[nodiscard]] virtual std::optional<int> cuda_device() const = 0;

  /// Returns the communicator for host memory.
  virtual Communicator& host() = 0;
  /// Returns the communicator for the memory of the device on which this rank computes.
  virtual Communicator& device() = 0;

  /// Collective. Returns a new NCCL communicator over all ranks, as ncclCommInitRank would. The
  /// caller owns it and must destroy it. The job stops with status 2 unless each rank has its own
  /// GPU.
  virtual ncclComm* open_nccl() = 0;

  /// On rank 0, writes a line on standard error, after the program's name.
  void say(const std::string& line) const;

  /// Collective. All-gathers a string: returns every rank's `mine`, in rank order.
  std::vector<std::string> gather(const std::string& mine);
  /// Collective. Returns rank 0's `text`.
  std::string broadcast(std::string text);
  /// Collective. Returns memory that the ranks of a node share. It leaves no file behind.
  SharedMemory share(std::size_t bytes);

  /// Collective. Runs `work`, which must make no collective call. If it throws on any rank, the
  /// first such error is printed once and all ranks stop(). The exit status is 2 for
  /// std::invalid_argument, and otherwise 1.
  virtual void together(const std::function<void()>& work) = 0;

  /// Collective. Ends the program with this exit status. It throws an object that is not a
  /// std::exception, which the caller must let propagate.
  [[noreturn]] void stop(int status);

  /// Turns supervision on or off, and returns the previous setting. Under supervision, a rank that
  /// makes no progress for the timeout counts as stuck, and stop signals are only recorded for
  /// stop_signal().
  virtual bool supervise(bool on) = 0;

  /// Reports that this rank is not stuck. Any thread may call it. Collectives count as progress by
  /// themselves.
  virtual void progress() = 0;
  /// Reports progress, and sets what to print if this rank fails: "in `activity`, after step
  /// `step`". It copies the first 31 characters of `activity`.
  virtual void progress(const char* activity, std::int64_t step) = 0;

  /// Returns the last of the signals TERM, INT, HUP, USR1, USR2 and PIPE that this rank has
  /// received, or 0. Only a second INT, seconds after the first, ends a rank.
  [[nodiscard]] virtual int stop_signal() const = 0;
};

/// Joins the job's other ranks, like init_process_group, or ends the program and prints the reason.
/// Call it first in main(), and keep the result until the end. A process that is not yet a rank is
/// replaced by ranks that run the same command, one on each of its GPUs.
///
/// Supervision starts off. If YOKE_COMPUTE is cpu or cuda, it decides what Device::automatic means.
[[nodiscard]] std::shared_ptr<World> join_world(const WorldOptions& options = {});

/// Joins the job as join_world() does, and runs `body` under supervision. stop() unwinds `body`.
/// Returns the exit status for main().
int run(const WorldOptions& options, const std::function<int(World&)>& body);

/// Returns the path of one of this installation's modules, for dlopen(). $ORIGIN does not work
/// there, because UCX intercepts dlopen().
std::string module_path(const std::string& name);

/// Returns the bytes of memory that this job can still allocate on this node.
std::int64_t available_memory();

}  // namespace yoke
