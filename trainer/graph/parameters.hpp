#pragma once

#include <set>
#include <vector>

#include "trainer/graph/model_parts.hpp"
#include "yoke/torch/tensors.hpp"

namespace yoke::trainer {

/// Says where a model's tensors are.
struct Residence {
  c10::Device device;
  /// The parameters and constants wait on the host until they are moved or lent to the device.
  bool weights_on_host = false;
};

/// The parameters and buffers of a model.
class Parameters {
 public:
  struct Entry {
    /// These are its names in the state dict. A tied tensor has several, and a constant has none.
    std::vector<std::string> names{};
    TensorRole role = TensorRole::trained;
    at::Tensor value{};
    bool channels_last = false;
  };

  /// Copies the values to the device. The statistics fill `statistic_rows` rows, in their order.
  Parameters(std::vector<Entry> entries, std::int64_t statistic_rows, Residence residence);

  /// Puts those of some tensors that wait on the host on the device, for a scope.
  class Loan {
   public:
    Loan(const Parameters& parameters, const std::vector<at::Tensor>& tensors);
    ~Loan();
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;

   private:
    std::vector<std::pair<at::Tensor, at::Tensor>> with_host_data_;
  };

  /// Does the same for good.
  void move_to_device(const std::vector<at::Tensor>& tensors);
  [[nodiscard]] bool has_weights_on_host() const { return !on_host_.empty(); }
  [[nodiscard]] TensorRole role_of(const at::Tensor& tensor) const;

  /// Stops training the parameters with any of these names, and marks such statistics as frozen. It
  /// must come before an optimizer or a reducer takes the parameters.
  void freeze(const std::set<std::string>& names);
  /// A batch norm whose running mean is frozen uses it in training too.
  [[nodiscard]] bool is_frozen(const at::Tensor& statistic) const {
    return frozen_.contains(statistic.unsafeGetTensorImpl());
  }
  /// Copies the frozen statistics to their places in a tensor like statistics().
  void copy_frozen_to(const at::Tensor& statistics) const;

  /// Returns the tensor of the constructor's entry at this position.
  [[nodiscard]] const at::Tensor& at(std::size_t entry) const { return entries_[entry].value; }
  /// Returns the tensors that a forward pass uses, under their names.
  [[nodiscard]] NamedTensors tensors() const;

  // These three are about the trained parameters.
  [[nodiscard]] const NamedTensors& named() const { return named_; }
  [[nodiscard]] const std::vector<at::Tensor>& in_order() const { return in_order_; }
  [[nodiscard]] std::int64_t count() const;

  /// Returns all statistics as one tensor. The entries' own are views of it.
  [[nodiscard]] const at::Tensor& statistics() const { return statistics_; }

  /// Returns copies of all that a forward pass may change, for restore_buffers().
  [[nodiscard]] std::vector<at::Tensor> copy_buffers() const;
  void restore_buffers(const std::vector<at::Tensor>& copies) const;

  /// Returns everything under PyTorch's names, as after `steps` training steps. The statistics are
  /// views of the given `statistics`.
  [[nodiscard]] NamedTensors state_dict(std::int64_t steps, const at::Tensor& statistics) const;

 private:
  [[nodiscard]] at::Tensor copy_on_device(const at::Tensor& tensor) const;

  std::vector<Entry> entries_;
  c10::Device device_;
  NamedTensors named_;
  std::vector<at::Tensor> in_order_;
  at::Tensor statistics_;
  std::vector<at::Tensor> buffers_;
  std::set<const c10::TensorImpl*> frozen_, on_host_;
};

}  // namespace yoke::trainer
