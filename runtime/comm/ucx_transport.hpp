#pragma once

#include <ucp/api/ucp.h>

#include <chrono>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

namespace yoke::comm {

/// Tagged messages between ranks over UCX. A peer is connected when it is first sent to. One thread at a time may use
/// it. Its calls throw CommunicationError.
class UcxTransport {
 public:
  enum class Kind {
    fast,      ///< shared memory and every fabric; a dead peer goes unnoticed
    watchful,  ///< only transports that report a dead peer
  };

  /// A send or a receive. It must stay where it is until it is done.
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

  /// Returns whether anything happened.
  bool progress() { return ucp_worker_progress(worker_.get()) != 0; }

  /// Sleeps until something may have happened, for at most `limit`.
  void sleep(std::chrono::milliseconds limit);

  [[nodiscard]] bool has_lost(int peer) const {
    return endpoints_.contains(peer) && lost_.contains(endpoints_.at(peer));
  }

  /// For when transfers are still under way, which UCX would complete into memory that is gone.
  void abandon();

 private:
  ucp_ep_h endpoint(int peer);

  Kind kind_;
  std::unique_ptr<ucp_context, decltype(&ucp_cleanup)> context_{nullptr, ucp_cleanup};
  std::unique_ptr<ucp_worker, decltype(&ucp_worker_destroy)> worker_{nullptr, ucp_worker_destroy};
  int wake_fd_ = -1;
  int refusals_ = 0;
  std::vector<Peer> peers_;
  std::map<int, ucp_ep_h> endpoints_;
  std::set<ucp_ep_h> lost_;
};

}  // namespace yoke::comm
