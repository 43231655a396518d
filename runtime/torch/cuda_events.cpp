// Events and graphs belong together: an event inside a graph is a node, which is given a fresh event for each replay.

#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>

#include <algorithm>

#include "runtime/torch/cuda_support.hpp"

namespace yoke {
namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;
using Event = std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)>;

Event make_event() {
  cudaEvent_t event = nullptr;
  C10_CUDA_CHECK(cudaEventCreate(&event));
  return {event, cudaEventDestroy};
}

std::int64_t reserved_bytes() {
  return allocator::getDeviceStats(c10::cuda::current_device()).reserved_bytes[0].current;
}

std::string first_line(const std::exception& error) {
  const std::string text = error.what();
  return text.substr(0, text.find('\n'));
}

class Capture : public at::cuda::CUDAGraph {
 public:
  Capture() : CUDAGraph(/*keep_graph=*/true) {}

  /// Other threads, NCCL's among them, stay free to use CUDA.
  void begin() { capture_begin({0, 0}, cudaStreamCaptureModeThreadLocal); }

  /// When capture_end() throws, it leaves the allocator and the random generator set for a capture.
  static void clean_up_after(std::unique_ptr<Capture> failed) {
    (void)cudaGetLastError();
    allocator::endAllocateToPool(failed->capture_dev_, failed->mempool_id_);
    allocator::releasePool(failed->capture_dev_, failed->mempool_id_);
    (void)failed.release();  // NOLINT(clang-analyzer-*): the allocator of pinned memory still refers to it
    Capture next;
    const auto event = make_event();
    next.begin();
    C10_CUDA_CHECK(cudaEventRecordWithFlags(event.get(), next.capture_stream_, cudaEventRecordExternal));
    next.capture_end();
  }
};

/// Throws std::runtime_error with the first thing that went wrong.
std::unique_ptr<Capture> record(const std::function<void()>& step) {
  auto capture = std::make_unique<Capture>();
  std::string failure;
  capture->begin();
  try {
    step();
  } catch (const std::exception& error) {
    failure = first_line(error);
    (void)cudaGetLastError();
  }
  try {
    capture->capture_end();
  } catch (const std::exception& error) {
    if (failure.empty()) failure = first_line(error);
    Capture::clean_up_after(std::move(capture));
  }
  if (!failure.empty()) throw std::runtime_error(failure);
  return capture;
}

/// The nodes that record `events`, in that order. NCCL adds such nodes of its own.
std::vector<cudaGraphNode_t> nodes_of(cudaGraph_t graph, const std::vector<Event>& events) {
  std::size_t count = 0;
  C10_CUDA_CHECK(cudaGraphGetNodes(graph, nullptr, &count));
  std::vector<cudaGraphNode_t> all(count);
  std::vector<cudaGraphNode_t> found(events.size());
  C10_CUDA_CHECK(cudaGraphGetNodes(graph, all.data(), &count));
  for (auto* node : all) {
    cudaGraphNodeType type{};
    cudaEvent_t event = nullptr;
    C10_CUDA_CHECK(cudaGraphNodeGetType(node, &type));
    if (type == cudaGraphNodeTypeEventRecord) C10_CUDA_CHECK(cudaGraphEventRecordNodeGetEvent(node, &event));
    const auto place = std::ranges::find(events, event, &Event::get);
    if (place != events.end()) found[place - events.begin()] = node;
  }
  return found;
}

class Events : public CudaEvents {
 public:
  void clear() override { used_ = 0; }

  void record() override {
    const auto stream = c10::cuda::getCurrentCUDAStream();
    if (placeholders_ == nullptr) {
      C10_CUDA_CHECK(cudaEventRecord(next(), stream));
    } else {
      auto* event = placeholders_->emplace_back(make_event()).get();
      C10_CUDA_CHECK(cudaEventRecordWithFlags(event, stream, cudaEventRecordExternal));
    }
  }

  // One by one, so that the early ones are read while the GPU is still at work.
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

  std::unique_ptr<CudaGraph> capture(const std::function<void()>& step, std::int64_t memory_limit) override {
    c10::cuda::device_synchronize();
    allocator::emptyCache();
    const auto before = reserved_bytes();
    auto graph = std::make_unique<Graph>(*this);
    try {
      placeholders_ = &graph->placeholders;
      graph->capture = yoke::record(step);
      placeholders_ = nullptr;
      // The graph keeps its memory to itself, and a step that runs without it needs as much again.
      const auto own = reserved_bytes() - before;
      if (before + own + own + own / 8 > memory_limit) throw std::runtime_error("it needs the step's memory twice");
      graph->capture->instantiate();
    } catch (const std::exception& error) {
      placeholders_ = nullptr;
      throw std::runtime_error(first_line(error));
    }
    graph->nodes = nodes_of(graph->capture->raw_cuda_graph(), graph->placeholders);
    return graph;
  }

 private:
  struct Graph : CudaGraph {
    explicit Graph(Events& owner) : events(owner) {}

    [[nodiscard]] void* stream() const override { return c10::cuda::getCurrentCUDAStream().stream(); }

    void replay() override {
      for (auto* node : nodes) {
        C10_CUDA_CHECK(cudaGraphExecEventRecordNodeSetEvent(capture->raw_cuda_graph_exec(), node, events.next()));
      }
      capture->replay();
    }

    Events& events;
    std::vector<Event> placeholders;
    std::unique_ptr<Capture> capture;
    std::vector<cudaGraphNode_t> nodes;
  };

  cudaEvent_t next() {
    if (used_ == pool_.size()) pool_.push_back(make_event());
    return pool_[used_++].get();
  }

  std::vector<Event> pool_;
  std::size_t used_ = 0;
  std::vector<Event>* placeholders_ = nullptr;  ///< during a capture
};

}  // namespace

std::unique_ptr<CudaEvents> make_cuda_events() { return std::make_unique<Events>(); }

}  // namespace yoke
