#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Stream.h>

#include <array>
#include <memory>
#include <optional>
#include <set>
#include <string_view>
#include <vector>

#include "trainer/kernels/backend.hpp"

namespace yoke::trainer::kernels {

using Tensors = std::vector<at::Tensor>;

/// What can take the place of LibTorch's way. Each is tried together with those before it.
enum class Kernel {
  images,         ///< It gathers, augments and normalises a batch.
  batch_norm,     ///< It includes the add and the activation that follow.
  bias,           ///< It includes the activation.
  max_pool,       ///< It keeps a byte for the place of each maximum.
  depthwise,      ///< It convolves with 3x3 filters.
  winograd,       ///< It convolves with dense 3x3 filters, on a CPU.
  first_layer,    ///< Its channels are padded to eight, for the tensor cores.
  weight_cast,    ///< One kernel casts all weights, and a few cast all their gradients back.
  second_stream,  ///< The convolutions' weight gradients run beside the rest of the backward pass.
};

/// Runs store these names. They are in the order of the enumeration.
inline constexpr auto kernel_names =
    std::to_array<std::string_view>({"images", "batch-norm", "bias", "max-pool", "depthwise",
                                     "winograd", "first-layer", "weight-cast", "second-stream"});

struct Survey;

/// Says which kernels a forward pass takes. By default it takes only the library's layers.
struct KernelSet {
  std::set<Kernel> chosen{};
  std::shared_ptr<Backend> backend{};
  c10::ScalarType type = c10::kFloat;        ///< The backend takes this, and autocast gives it.
  c10::ScalarType image_type = c10::kFloat;  ///< The network wants its images in this.
  Tensors weights{};  ///< These are the parameters that autocast would cast, in their order of use.
  std::optional<c10::Stream> second_stream{};
  /// If this is set, a pass notes in it where each kernel could be taken.
  Survey* survey = nullptr;

  [[nodiscard]] bool has(Kernel kernel) const { return chosen.contains(kernel); }
};

}  // namespace yoke::trainer::kernels
