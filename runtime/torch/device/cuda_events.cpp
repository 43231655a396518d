// This file times GPU work with CUDA events, and captures training steps as CUDA graphs. The two
// belong together, because an event that is recorded during a capture becomes a node of the graph.
// A capture records placeholder events, and then finds their nodes. Each replay points those nodes
// at fresh events from the pool, so that every replay has its own timings.
//
// Caveats: a failed capture leaves LibTorch in capture state, which clean_up_after() undoes. A
// graph has a private memory pool, so a capture is refused unless the step also fits beside it.

#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>

#include <algorithm>

#include "runtime/torch/device/cuda_support.hpp"

namespace yoke {
namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;
using Event = std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)>;

Event make_timing_event() {
  cudaEvent_t event = nullptr;
  C10_CUDA_CHECK(cudaEventCreate(&event));
  return {event, cudaEventDestroy};
}

std::int64_t reserved_bytes() {
  return allocator::getDeviceStats(c10::cuda::current_device()).reserved_bytes[0].current;
}

std::string first_line_of_error(const std::exception& error) {
  const std::string text = error.what();
  return text.substr(0, text.find('\n'));
}

class GraphCapture : public at::cuda::CUDAGraph {
 public:
  GraphCapture() : CUDAGraph(/*keep_graph=*/true) {}

  /// Captures in thread-local mode, so that other threads, including NCCL's, may still use CUDA.
  void begin() { capture_begin({0, 0}, cudaStreamCaptureModeThreadLocal); }

  /// When capture_end() throws, it leaves the allocator and the random generator in capture state.
  /// This releases the allocator's pool, and resets the generator with a trivial capture.
  static void clean_up_after(std::unique_ptr<GraphCapture> failed) {
    (void)cudaGetLastError();
    allocator::endAllocateToPool(failed->capture_dev_, failed->mempool_id_);
    allocator::releasePool(failed->capture_dev_, failed->mempool_id_);
    // NOLINTNEXTLINE(clang-analyzer-*): the allocator of pinned memory still refers to it
    (void)failed.release();
    GraphCapture next;
    const auto event = make_timing_event();
    next.begin();
    C10_CUDA_CHECK(
        cudaEventRecordWithFlags(event.get(), next.capture_stream_, cudaEventRecordExternal));
    next.capture_end();
  }
};

/// Captures `step`. Throws std::runtime_error with the first error that occurred.
std::unique_ptr<GraphCapture> capture_step(const std::function<void()>& step) {
  auto capture = std::make_unique<GraphCapture>();
  std::string failure;
  capture->begin();
  try {
    step();
  } catch (const std::exception& error) {
    failure = first_line_of_error(error);
    (void)cudaGetLastError();
  }
  try {
    capture->capture_end();
  } catch (const std::exception& error) {
    if (failure.empty()) failure = first_line_of_error(error);
    GraphCapture::clean_up_after(std::move(capture));
  }
  if (!failure.empty()) throw std::runtime_error(failure);
  return capture;
}

/// Returns the nodes that record `events`, in the same order. The graph also has event nodes that
/// NCCL has added.
std::vector<cudaGraphNode_t> find_event_nodes(cudaGraph_t graph, const std::vector<Event>& events) {
  std::size_t count = 0;
  C10_CUDA_CHECK(cudaGraphGetNodes(graph, nullptr, &count));
  std::vector<cudaGraphNode_t> all(count);
  std::vector<cudaGraphNode_t> found(events.size());
  C10_CUDA_CHECK(cudaGraphGetNodes(graph, all.data(), &count));
  for (auto* node : all) {
    cudaGraphNodeType type{};
    cudaEvent_t event = nullptr;
    C10_CUDA_CHECK(cudaGraphNodeGetType(node, &type));
    if (type == cudaGraphNodeTypeEventRecord) {
      C10_CUDA_CHECK(cudaGraphEventRecordNodeGetEvent(node, &event));
    }
    const auto place = std::ranges::find(events, event, &Event::get);
    if (place != events.end()) found[place - events.begin()] = node;
  }
  return found;
}

class PooledCudaEvents : public CudaEvents {
 public:
  void clear() override { used_ = 0; }

  void record() override {
    const auto stream = c10::cuda::getCurrentCUDAStream();
    if (placeholders_ == nullptr) {
      C10_CUDA_CHECK(cudaEventRecord(next(), stream));
    } else {
      auto* event = placeholders_->emplace_back(make_timing_event()).get();
      C10_CUDA_CHECK(cudaEventRecordWithFlags(event, stream, cudaEventRecordExternal));
    }
  }

  // Waits for one event at a time, so that the early ones are read while the GPU is still working.
  std::vector<double> seconds_after_first() override {
    std::vector<double> seconds;
    for (std::size_t i = 0; i < used_; ++i) {
      float milliseconds = 0;
      C10_CUDA_CHECK(cudaEventSynchronize(pool_[i].get()));
      C10_CUDA_CHECK(cudaEventElapsedTime(&milliseconds, pool_[0].get(), pool_[i].get()));
      seconds.push_back(milliseconds / 1000.0);
    }
    return seconds;
  }

  std::unique_ptr<CudaGraph> capture(const std::function<void()>& step,
                                     std::int64_t memory_limit) override {
    c10::cuda::device_synchronize();
    allocator::emptyCache();
    const auto before = reserved_bytes();
    auto graph = std::make_unique<TimedGraph>(*this);
    try {
      placeholders_ = &graph->placeholders;
      graph->capture = capture_step(step);
      placeholders_ = nullptr;
      // The graph's memory pool is private, so a step that runs without the graph needs as much
      // memory again.
      const auto graph_bytes = reserved_bytes() - before;
      if (before + graph_bytes + graph_bytes + graph_bytes / 8 > memory_limit) {
        throw std::runtime_error("it needs the step's memory twice");
      }
      graph->capture->instantiate();
    } catch (const std::exception& error) {
      placeholders_ = nullptr;
      throw std::runtime_error(first_line_of_error(error));
    }
    graph->nodes = find_event_nodes(graph->capture->raw_cuda_graph(), graph->placeholders);
    return graph;
  }

 private:
  struct TimedGraph : CudaGraph {
    explicit TimedGraph(PooledCudaEvents& owner) : events(owner) {}

    [[nodiscard]] void* stream() const override {
      return c10::cuda::getCurrentCUDAStream().stream();
    }

    void replay() override {
      for (auto* node : nodes) {
        C10_CUDA_CHECK(cudaGraphExecEventRecordNodeSetEvent(capture->raw_cuda_graph_exec(), node,
                                                            events.next()));
      }
      capture->replay();
    }

    PooledCudaEvents& events;
    std::vector<Event> placeholders;
    std::unique_ptr<GraphCapture> capture;
    std::vector<cudaGraphNode_t> nodes;
  };

  cudaEvent_t next() {
    if (used_ == pool_.size()) pool_.push_back(make_timing_event());
    return pool_[used_++].get();
  }

  std::vector<Event> pool_;
  std::size_t used_ = 0;
  std::vector<Event>* placeholders_ = nullptr;  ///< This is set only during a capture.
};

}  // namespace

std::unique_ptr<CudaEvents> make_cuda_events() { return std::make_unique<PooledCudaEvents>(); }

}  // namespace yoke
