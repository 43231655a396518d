#include "runtime/torch/data_parallel/operation_watch.hpp"

#include <ATen/record_function.h>

namespace yoke::data_parallel {
namespace {

// LibTorch takes a plain function, and also hands it to the threads that work for this one.
thread_local const OperationWatch::Observer* current = nullptr;

std::unique_ptr<at::ObserverContext> before_operation(const at::RecordFunction& operation) {
  if (current != nullptr) (*current)(operation.inputs());
  return nullptr;
}

}  // namespace

void OperationWatch::turn(bool on) {
  if (on == (current == &observer_)) return;
  thread_local const auto callback =
      at::addThreadLocalCallback(at::RecordFunctionCallback(before_operation)
                                     .needsInputs(true)
                                     .scopes({at::RecordScope::FUNCTION}));
  current = on ? &observer_ : nullptr;
  if (on) {
    at::reenableCallback(callback);
  } else {
    at::disableCallback(callback);
  }
}

}  // namespace yoke::data_parallel
