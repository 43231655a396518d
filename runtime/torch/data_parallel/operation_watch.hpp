#pragma once

#include <ATen/core/ivalue.h>

#include <functional>

namespace yoke::data_parallel {

/// While it is on, reports each of LibTorch's operations on this thread just before it runs. That
/// costs about a microsecond each. It is how a program's loading is told from its computing, with
/// no mark in the program.
class OperationWatch {
 public:
  using Observer = std::function<void(c10::ArrayRef<const c10::IValue> inputs)>;

  explicit OperationWatch(Observer observer) : observer_(std::move(observer)) {}
  ~OperationWatch() { turn(false); }
  OperationWatch(const OperationWatch&) = delete;
  OperationWatch& operator=(const OperationWatch&) = delete;

  /// The observer itself may call this.
  void turn(bool on);

 private:
  Observer observer_;
};

}  // namespace yoke::data_parallel
