#include "yoke/torch/timeline.hpp"

#include <c10/core/impl/VirtualGuardImpl.h>

#include <utility>

#include "runtime/torch/device/cuda_support.hpp"
#include "yoke/torch/device.hpp"

namespace yoke {

Timeline::Timeline(c10::Device device)
    : events_(device.is_cuda() ? cuda_support().make_events() : nullptr) {}
Timeline::~Timeline() = default;

void Timeline::mark() {
  if (events_) {
    events_->record();
  } else {
    times_.push_back(seconds_now());
  }
}

void Timeline::start() {
  times_.clear();
  phases_.clear();
  if (events_) events_->clear();
  mark();
}

void Timeline::end(Phase phase) {
  phases_.push_back(phase);
  mark();
}

std::vector<Span> Timeline::take() {
  if (events_) {
    times_ = events_->seconds_after_first();
    // The last event has only just completed, which places all of them on the host's clock.
    const double first = seconds_now() - times_.back();
    for (auto& time : times_) time += first;
  }
  std::vector<Span> spans;
  for (std::size_t i = 0; i < phases_.size(); ++i) {
    spans.push_back({phases_[i], times_[i], times_[i + 1]});
  }
  return spans;
}

void leave_default_stream(c10::Device device) {
  if (!device.is_cuda()) return;
  const c10::impl::VirtualGuardImpl streams(device.type());
  streams.exchangeStream(streams.getStreamFromGlobalPool(device));
}

StepGraph::StepGraph(Timeline& timeline, const std::function<void()>& step) : timeline_(timeline) {
  if (!timeline.events_) throw CaptureError("the device is not a GPU");
  // There is no limit unless the program has called prepare_device().
  const auto limit = device_memory_limit() > 0 ? device_memory_limit() : INT64_MAX;
  std::swap(phases_, timeline.phases_);
  try {
    graph_ = timeline.events_->capture(step, limit);
  } catch (const std::runtime_error& error) {
    std::swap(phases_, timeline.phases_);
    throw CaptureError(error.what());
  }
  std::swap(phases_, timeline.phases_);
}

StepGraph::~StepGraph() = default;

void StepGraph::replay(Communicator& communicator) {
  communicator.replay([&] { graph_->replay(); }, graph_->stream());
  timeline_.phases_.insert(timeline_.phases_.end(), phases_.begin(), phases_.end());
}

}  // namespace yoke
