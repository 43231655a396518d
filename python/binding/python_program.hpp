#pragma once

// These classes show a Run a Python program, through the objects of yoke/_program.py. A Run calls
// them without the GIL, so each call takes it. They must be destroyed with the GIL held.

#include <torch/csrc/utils/pybind.h>

#include "runtime/torch/data_parallel/program.hpp"

namespace yoke::python {

using data_parallel::TensorList;

template <class Result = void, class... Arguments>
Result call(const py::object& object, const char* method, const Arguments&... arguments) {
  const py::gil_scoped_acquire gil;
  return object.attr(method)(arguments...).template cast<Result>();
}

class PythonModel : public data_parallel::ProgramModel {
 public:
  explicit PythonModel(py::object model) : model_(std::move(model)) {}

  [[nodiscard]] std::string name() const override { return call<std::string>(model_, "name"); }
  [[nodiscard]] TensorList parameters() const override {
    return call<TensorList>(model_, "parameters");
  }
  [[nodiscard]] TensorList buffers() const override { return call<TensorList>(model_, "buffers"); }
  [[nodiscard]] std::vector<bool> training_modes() const override {
    return call<std::vector<bool>>(model_, "training_modes");
  }
  [[nodiscard]] std::string how_to_get_device() const override { return "world.device"; }
  [[nodiscard]] NamedTensors extra_state() const override {
    return call<NamedTensors>(model_, "extra_state");
  }
  void restore_extra_state(const NamedTensors& state) override {
    call(model_, "restore_extra_state", state);
  }

 private:
  py::object model_;
};

class PythonOptimizer : public data_parallel::ProgramOptimizer {
 public:
  explicit PythonOptimizer(py::object optimizer) : optimizer_(std::move(optimizer)) {}

  [[nodiscard]] std::string name() const override { return call<std::string>(optimizer_, "name"); }
  [[nodiscard]] Family family() const override { return call<Family>(optimizer_, "family"); }
  [[nodiscard]] std::vector<std::vector<at::Tensor>> groups() const override {
    return call<std::vector<std::vector<at::Tensor>>>(optimizer_, "groups");
  }
  [[nodiscard]] std::vector<std::size_t> group_sizes() const override {
    return call<std::vector<std::size_t>>(optimizer_, "group_sizes");
  }
  [[nodiscard]] std::vector<double> learning_rates() const override {
    return call<std::vector<double>>(optimizer_, "learning_rates");
  }
  void set_learning_rates(const std::vector<double>& rates) override {
    call(optimizer_, "set_learning_rates", rates);
  }
  [[nodiscard]] std::string how_to_scale() const override {
    return R"(give each parameter group an "lr", or pass scaling="none")";
  }

  /// The Python side holds the closure and its result, which may be any objects.
  at::Tensor step(const data_parallel::Closure& /*closure*/) override {
    call(optimizer_, "step");
    return {};
  }

  NamedTensors state() override { return call<NamedTensors>(optimizer_, "state"); }
  bool restore(const NamedTensors& state, c10::Device /*device*/) override {
    const auto failure = call<std::string>(optimizer_, "restore", state);
    if (!failure.empty()) throw std::invalid_argument(failure);
    return true;
  }

 private:
  py::object optimizer_;
};

}  // namespace yoke::python
