#pragma once

#include <ATen/core/ivalue.h>

#include <vector>

#include "yoke/world.hpp"

namespace yoke::trainer::pipeline {

/// Each is a tensor, a size, a number, a truth or nothing.
using Values = std::vector<c10::IValue>;

/// Carries values between two neighbouring stages. Their shapes go from host to host, and their
/// elements from device to device, so a host never waits for its device.
class StageLink {
 public:
  StageLink(World& world, int peer, c10::Device device)
      : world_(world), peer_(peer), device_(device) {}

  /// Sends `out` unless it is null, and receives if asked to. The peer must do the converse. A
  /// tensor arrives as a leaf, which requires a gradient if the sent one did.
  Values exchange(const Values* out, bool receives);

  void send(const Values& values) { exchange(&values, false); }
  Values receive() { return exchange(nullptr, true); }

 private:
  World& world_;
  int peer_;
  c10::Device device_;
};

}  // namespace yoke::trainer::pipeline
