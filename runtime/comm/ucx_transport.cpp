#include "runtime/comm/ucx_transport.hpp"

#include <fmt/format.h>
#include <poll.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "yoke/communicator.hpp"

namespace yoke::comm {
namespace {

using Transfer = UcxTransport::Transfer;

void check_ucx(ucs_status_t status, std::string_view doing) {
  if (status != UCS_OK) {
    throw CommunicationError(fmt::format("UCX cannot {}: {}. Check UCX_TLS and UCX_NET_DEVICES",
                                         doing, ucs_status_string(status)));
  }
}

/// Returns whether UCX_TLS is set, in the environment or in a ucx.conf.
bool has_chosen_transports(const ucp_config_t* config) {
  char* text = nullptr;
  std::size_t size = 0;
  FILE* stream = open_memstream(&text, &size);
  if (stream == nullptr) throw std::bad_alloc();
  ucp_config_print(config, stream, nullptr, UCS_CONFIG_PRINT_CONFIG);
  (void)std::fclose(stream);
  const std::unique_ptr<char, decltype(&std::free)> owned(text, std::free);
  return std::getenv("UCX_TLS") != nullptr || std::strstr(text, "UCX_TLS=all\n") == nullptr;
}

ucp_context_h make_ucx_context(UcxTransport::Kind kind) {
  ucp_config_t* raw = nullptr;
  check_ucx(ucp_config_read(nullptr, nullptr, &raw), "read its settings");
  const std::unique_ptr<ucp_config_t, decltype(&ucp_config_release)> config(raw,
                                                                            ucp_config_release);
  const auto set_default = [&](const std::string& name, const char* value) {
    if (std::getenv(("UCX_" + name).c_str()) == nullptr) {
      ucp_config_modify(raw, name.c_str(), value);
    }
  };
  // Two transports are excluded. With CMA (cross-memory attach), reading a message from a dead
  // sender aborts the reader, which is then blamed for the failure. A POSIX shared-memory segment
  // has a name while it is being filled, and a kill would leave it behind. System V shared memory
  // is used instead.
  const bool chosen = has_chosen_transports(raw);
  if (!chosen) {
    set_default("TLS", kind == UcxTransport::Kind::fast ? "^cma,posix" : "^cma,posix,sysv");
  }
  set_default("RNDV_SEND_NBR_THRESH", "inf");  // see send()
  // Segments of 63k are a quarter faster than 8k between cores that share no cache. UCX warns about
  // this setting if it has no shared-memory transport.
  if (kind == UcxTransport::Kind::fast && !chosen) {
    set_default("MM_SEG_SIZE", "63k");
  }
  set_default("MEMTYPE_CACHE", "n");
  set_default("WARN_INVALID_CONFIG", "n");
  if (kind == UcxTransport::Kind::watchful) set_default("KEEPALIVE_INTERVAL", "1s");
  ucp_params_t params{};
  params.field_mask = UCP_PARAM_FIELD_FEATURES;
  params.features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP;
  ucp_context_h context = nullptr;
  check_ucx(ucp_init(&params, raw, &context), "start");
  return context;
}

ucp_request_param_t request_for(Transfer& transfer) {
  transfer = {};
  ucp_request_param_t request{};
  request.op_attr_mask =
      UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FIELD_MEMORY_TYPE;
  request.user_data = &transfer;
  request.memory_type = UCS_MEMORY_TYPE_HOST;
  return request;
}

}  // namespace

UcxTransport::UcxTransport(Kind kind) : kind_(kind) {
  context_.reset(make_ucx_context(kind));
  ucp_worker_params_t params{};
  params.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
  params.thread_mode = UCS_THREAD_MODE_SERIALIZED;
  ucp_worker_h worker = nullptr;
  check_ucx(ucp_worker_create(context_.get(), &params, &worker), "make a worker");
  worker_.reset(worker);
  check_ucx(ucp_worker_get_efd(worker, &wake_fd_), "provide wake-ups");
}

// The worker closes its endpoints without asking their peers, which may have gone.
UcxTransport::~UcxTransport() = default;

void UcxTransport::abandon() {
  (void)worker_.release();
  (void)context_.release();
}

std::string UcxTransport::address() const {
  ucp_address_t* address = nullptr;
  std::size_t bytes = 0;
  check_ucx(ucp_worker_get_address(worker_.get(), &address, &bytes), "get its address");
  std::string copy(reinterpret_cast<const char*>(address), bytes);
  ucp_worker_release_address(worker_.get(), address);
  return copy;
}

ucp_ep_h UcxTransport::endpoint(int peer) {
  if (const auto known = endpoints_.find(peer); known != endpoints_.end()) return known->second;
  ucp_ep_params_t params{};
  params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
  params.address = reinterpret_cast<const ucp_address_t*>(peers_.at(peer).address.data());
  // On InfiniBand, UCX aborts the process for a failed endpoint that has no handler, so a survivor
  // would take the blame. Within a machine, a handler would rule out shared memory.
  if (kind_ == Kind::watchful || !peers_.at(peer).on_this_machine) {
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler = {[](void* self, ucp_ep_h lost, ucs_status_t) noexcept {
                            static_cast<UcxTransport*>(self)->lost_.insert(lost);
                          },
                          this};
  }
  ucp_ep_h endpoint = nullptr;
  check_ucx(ucp_ep_create(worker_.get(), &params, &endpoint), fmt::format("reach rank {}", peer));
  return endpoints_[peer] = endpoint;
}

void UcxTransport::send(int peer, std::uint64_t tag, const void* data, std::size_t bytes,
                        Transfer& transfer) {
  auto request = request_for(transfer);
  // Without CMA, UCX would send a large message to a rank on the same machine by its rendezvous
  // protocol over TCP, at an eighth of the speed.
  if (peers_.at(peer).on_this_machine) request.op_attr_mask |= UCP_OP_ATTR_FLAG_FAST_CMPL;
  request.cb.send = [](void* handle, ucs_status_t status, void* result) noexcept {
    *static_cast<Transfer*>(result) = {true, status, 0};
    ucp_request_free(handle);
  };
  void* handle = ucp_tag_send_nbx(endpoint(peer), data, bytes, tag, &request);
  if (!UCS_PTR_IS_PTR(handle)) transfer = {true, UCS_PTR_STATUS(handle), 0};
}

void UcxTransport::receive(std::uint64_t tag, void* data, std::size_t bytes, Transfer& transfer) {
  auto request = request_for(transfer);
  // Only the callback is sure to get the received length, so immediate completion is turned off.
  request.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
  request.cb.recv = [](void* handle, ucs_status_t status, const ucp_tag_recv_info_t* info,
                       void* result) noexcept {
    *static_cast<Transfer*>(result) = {true, status, status == UCS_OK ? info->length : 0};
    ucp_request_free(handle);
  };
  void* handle = ucp_tag_recv_nbx(worker_.get(), data, bytes, tag, ~ucp_tag_t{0}, &request);
  if (UCS_PTR_IS_ERR(handle)) transfer = {true, UCS_PTR_STATUS(handle), 0};
}

void UcxTransport::sleep(std::chrono::milliseconds limit) {
  if (ucp_worker_arm(worker_.get()) == UCS_OK) {
    arm_failures_ = 0;
    pollfd wake{wake_fd_, POLLIN, 0};
    poll(&wake, 1, static_cast<int>(limit.count()));
  } else if (++arm_failures_ < 20) {
    std::this_thread::yield();
  } else {
    // UCX refuses to arm the worker for as long as a peer's shared-memory queue is full.
    std::this_thread::sleep_for(std::chrono::microseconds(std::min(arm_failures_, 1000)));
  }
}

}  // namespace yoke::comm
