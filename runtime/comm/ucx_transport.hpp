#pragma once

#include <ucp/api/ucp.h>

#include <chrono>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

namespace yoke::comm {

/// Sends tagged messages between ranks over UCX. It connects to a peer on the first send. Only one
/// thread may use it at a time. Its calls throw CommunicationError.
class UcxTransport {
 public:
  enum class Kind {
    fast,      ///< Also uses shared memory, on which it does not notice a dead peer.
    watchful,  ///< Uses only the transports that report a dead peer.
  };

  /// The state of a send or a receive. It must not be moved or destroyed until it is done.
  struct Transfer {
    bool done = false;
    ucs_status_t status = UCS_OK;
    std::size_t received = 0;
  };

  struct Peer {
    std::string address;
    bool on_this_machine = false;
  };

  explicit UcxTransport(Kind kind);
  ~UcxTransport();
  UcxTransport(const UcxTransport&) = delete;
  UcxTransport& operator=(const UcxTransport&) = delete;

  [[nodiscard]] std::string address() const;
  void set_peers(std::vector<Peer> peers) { peers_ = std::move(peers); }

  void send(int peer, std::uint64_t tag, const void* data, std::size_t bytes, Transfer& transfer);
  void receive(std::uint64_t tag, void* data, std::size_t bytes, Transfer& transfer);

  /// Advances the transfers, and returns whether anything happened.
  bool progress() { return ucp_worker_progress(worker_.get()) != 0; }

  /// Sleeps until UCX may have an event, or for `limit` at most.
  void sleep(std::chrono::milliseconds limit);

  [[nodiscard]] bool has_lost(int peer) const {
    return endpoints_.contains(peer) && lost_.contains(endpoints_.at(peer));
  }

  /// Leaks the UCX worker and context. Call it when transfers are still pending, because UCX would
  /// otherwise complete them into memory that has been freed.
  void abandon();

 private:
  ucp_ep_h endpoint(int peer);

  Kind kind_;
  std::unique_ptr<ucp_context, decltype(&ucp_cleanup)> context_{nullptr, ucp_cleanup};
  std::unique_ptr<ucp_worker, decltype(&ucp_worker_destroy)> worker_{nullptr, ucp_worker_destroy};
  int wake_fd_ = -1;
  int arm_failures_ = 0;
  std::vector<Peer> peers_;
  std::map<int, ucp_ep_h> endpoints_;
  std::set<ucp_ep_h> lost_;
};

}  // namespace yoke::comm
