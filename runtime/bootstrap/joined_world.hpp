#pragma once

#include <memory>

#include "runtime/bootstrap/introduction.hpp"
#include "runtime/comm/gpu_backend.hpp"
#include "runtime/health/monitor.hpp"

namespace yoke::bootstrap {

/// A rank's start-up: open the GPU and UCX, meet the others through PMIx (the constructor), then connect().
class JoinedWorld : public World {
 public:
  /// `for_cpus` is what the user does to compute on the CPU instead.
  JoinedWorld(const WorldOptions& options, const Environment& environment, const char* for_cpus);

  /// Apart from the constructor, so that its errors can go through fail().
  void connect();

  [[noreturn]] void fail(const std::string& what, bool may_be_an_echo) { monitor_->fail(what, may_be_an_echo); }

  [[nodiscard]] int rank() const override { return meeting_.rank; }
  [[nodiscard]] const std::vector<Member>& members() const override { return members_; }
  [[nodiscard]] std::optional<int> cuda_device() const override { return cuda_device_; }
  Communicator& host() override { return host_ ? *host_ : *ucx_; }
  Communicator& device() override { return device_ ? *device_ : *ucx_; }
  ncclComm* open_nccl() override;
  void together(const std::function<void()>& work) override;
  bool supervise(bool on) override;
  void progress() override { ++pulse_.own; }
  void progress(const char* activity, std::int64_t step) override;
  [[nodiscard]] int stop_signal() const override;

 private:
  void open_gpu(Device wanted, const Environment& environment, const char* for_cpus, Introduction& self);
  [[nodiscard]] bool has_own_cores() const;
  [[nodiscard]] bool nccl_can_serve() const;
  [[nodiscard]] bool ucx_connects();
  [[noreturn]] void stop_for(int culprit, const std::string& error, int status, bool everywhere);

  health::Pulse pulse_;
  Meeting meeting_;
  std::vector<Member> members_;
  comm::GpuBackend* gpu_ = nullptr;
  std::optional<int> cuda_device_;
  // Destroyed from the last: the monitor outlives the GPU's work, and UCX outlives the farewells.
  std::unique_ptr<Communicator> ucx_;
  std::unique_ptr<health::Monitor> monitor_;
  std::unique_ptr<Communicator> device_, host_;
};

}  // namespace yoke::bootstrap
