#pragma once

#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <chrono>

namespace yoke::trainer {

/// Times a stretch of a device's work without waiting for it.
class Stopwatch {
 public:
  explicit Stopwatch(c10::Device device) : device_(device), start_(device), stop_(device) {}

  void start() { mark(start_); }
  void stop() { mark(stop_); }

  /// Once the device has passed stop().
  [[nodiscard]] double seconds() const {
    return device_.is_cpu() ? std::chrono::duration<double>(stop_.time - start_.time).count()
                            : start_.event.elapsedTime(stop_.event) / 1000;
  }

 private:
  struct Mark {
    explicit Mark(c10::Device device) : event(device.type(), c10::EventFlag::BACKEND_DEFAULT) {}
    c10::Event event;
    std::chrono::steady_clock::time_point time;
  };

  void mark(Mark& mark) const {
    mark.time = std::chrono::steady_clock::now();
    if (!device_.is_cpu()) mark.event.record(c10::impl::VirtualGuardImpl(device_.type()).getStream(device_));
  }

  c10::Device device_;
  Mark start_, stop_;
};

}  // namespace yoke::trainer
