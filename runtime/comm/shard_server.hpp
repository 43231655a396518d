#pragma once

// The serving side of a ParameterServer, and the protocol between the two sides. A request and a
// reply are each two messages under the sender's rank as the tag: a header, and then a shard of
// floats or no bytes.

#include <atomic>
#include <exception>
#include <thread>

#include "runtime/comm/parameter_server.hpp"
#include "runtime/comm/staleness_bound.hpp"
#include "runtime/comm/ucx_transport.hpp"

namespace yoke::comm {

struct ShardRequest {
  enum class Kind : std::int64_t { begin, push, end, read };

  Kind kind = Kind::read;
  std::int64_t round = 0, batches = 0, wanted = 0;
  std::int64_t hurry = 0;

  [[nodiscard]] bool begins_a_batch() const { return kind == Kind::begin || kind == Kind::push; }
};

/// The two messages of a request or of a reply.
struct ShardTransfer {
  UcxTransport::Transfer header{.done = true}, floats{.done = true};

  [[nodiscard]] bool done() const { return header.done && floats.done; }
  [[nodiscard]] ucs_status_t status() const {
    return header.status == UCS_OK ? floats.status : header.status;
  }
};

class ShardServer {
 public:
  /// Starts to serve a copy of `shard`.
  ShardServer(std::unique_ptr<UcxTransport> transport, int rank, int size,
              std::span<const float> shard, std::int64_t max_lead);
  ~ShardServer();

  /// Throws what has ended the server's thread, if anything has.
  void rethrow_failure() const;

 private:
  struct Worker {
    ShardRequest request;
    ParameterServer::Answer answer;
    std::vector<float> update, weights;
    ShardTransfer receiving, sending;
    bool awaits_reply = false;
    std::int64_t version = 0;  ///< Its weights had so many updates.
  };

  void serve(const std::stop_token& stop);
  void listen(int index);
  void take_request(int index);
  void reply(int index);
  Range deal(const ShardRequest& request);

  std::unique_ptr<UcxTransport> transport_;
  const int rank_;
  std::vector<float> shard_;
  std::vector<Worker> workers_;
  StalenessBound bound_;
  std::int64_t version_ = 0;
  std::int64_t round_ = 0, dealt_ = 0, batches_ = 0;
  std::exception_ptr failure_;
  std::atomic<bool> failed_ = false;
  std::jthread thread_;
};

}  // namespace yoke::comm
