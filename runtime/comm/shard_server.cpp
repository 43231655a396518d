// Each worker has its own buffers and a posted receive, so a slow one holds up no other. An update
// is applied as soon as it has arrived. The reply waits until the StalenessBound allows it.
//
// Caveat: the server never reports a dead worker. The monitor names that rank.

#include "runtime/comm/shard_server.hpp"

namespace yoke::comm {

ShardServer::ShardServer(std::unique_ptr<UcxTransport> transport, int rank, int size,
                         std::span<const float> shard, std::int64_t max_lead)
    : transport_(std::move(transport)),
      rank_(rank),
      shard_(shard.begin(), shard.end()),
      workers_(size),
      bound_(size, max_lead) {
  for (auto& worker : workers_) {
    worker.update.resize(shard.size());
    worker.weights.resize(shard.size());
  }
  thread_ = std::jthread([this](const std::stop_token& stop) {
    try {
      serve(stop);
    } catch (const std::exception&) {
      failure_ = std::current_exception();
      failed_ = true;
    }
  });
}

ShardServer::~ShardServer() {
  thread_ = {};
  transport_->abandon();  // Receives are always posted.
}

void ShardServer::rethrow_failure() const {
  if (failed_) std::rethrow_exception(failure_);
}

void ShardServer::serve(const std::stop_token& stop) {
  const auto size = static_cast<int>(workers_.size());
  for (int index = 0; index < size; ++index) listen(index);
  while (!stop.stop_requested()) {
    bool busy = transport_->progress();
    for (int index = 0; index < size; ++index) {
      auto& worker = workers_[index];
      const bool has_request = worker.receiving.done() && worker.receiving.status() == UCS_OK;
      if (has_request && worker.sending.done() && !worker.awaits_reply) {
        take_request(index);
        busy = true;
      }
      if (worker.awaits_reply && (!worker.request.begins_a_batch() || bound_.may_begin(index))) {
        reply(index);
        busy = true;
      }
    }
    if (!busy) transport_->sleep(std::chrono::milliseconds(50));
  }
}

void ShardServer::listen(int index) {
  auto& worker = workers_[index];
  transport_->receive(index, &worker.request, sizeof worker.request, worker.receiving.header);
  transport_->receive(index, worker.update.data(), std::span(shard_).size_bytes(),
                      worker.receiving.floats);
}

void ShardServer::take_request(int index) {
  auto& worker = workers_[index];
  bound_.finish(index);
  worker.awaits_reply = true;
  worker.answer = {};
  if (worker.request.kind != ShardRequest::Kind::push) return;
  worker.answer.staleness = version_++ - worker.version;
  const auto divisor = std::max(worker.answer.staleness + 1, std::ssize(workers_));
  const float factor = 1 / static_cast<float>(divisor);
  std::ranges::transform(shard_, worker.update, shard_.begin(),
                         [factor](float weight, float change) { return weight + factor * change; });
}

void ShardServer::reply(int index) {
  auto& worker = workers_[index];
  if (worker.request.begins_a_batch()) {
    bound_.begin(index);
    worker.answer.batches = deal(worker.request);
  }
  // The shard may change while the reply is on its way.
  const auto weights =
      std::span(shard_).first(worker.request.kind == ShardRequest::Kind::end ? 0 : shard_.size());
  std::ranges::copy(weights, worker.weights.begin());
  worker.version = version_;
  worker.awaits_reply = false;
  listen(index);
  transport_->send(index, rank_, &worker.answer, sizeof worker.answer, worker.sending.header);
  transport_->send(index, rank_, worker.weights.data(), weights.size_bytes(),
                   worker.sending.floats);
}

/// Workers heed only the batches that rank 0 deals.
Range ShardServer::deal(const ShardRequest& request) {
  if (request.round != round_) {
    round_ = request.round;
    batches_ = request.batches;
    dealt_ = 0;
  }
  const auto size = std::ssize(workers_);
  if (request.hurry != 0) batches_ = std::min(batches_, (dealt_ + size - 1) / size * size);
  const Range batches{dealt_, std::min(request.wanted, batches_ - dealt_)};
  dealt_ += batches.count;
  return batches;
}

}  // namespace yoke::comm
