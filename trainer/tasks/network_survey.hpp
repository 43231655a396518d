#pragma once

#include "trainer/data/data_loader.hpp"
#include "trainer/graph/network.hpp"

namespace yoke::trainer {

struct NetworkSurvey {
  struct Place {
    kernels::Site site;
    int count = 0;  ///< The pass that matters has so many of it. Only validation has the others.
  };

  std::vector<Place> places;  ///< No two have the same kernel and shape.
  kernels::Tensors weights;

  [[nodiscard]] std::vector<Place> of(kernels::Kernel kernel) const;
};

/// Finds where the set's backend could be used, by passes over one image with the library's layers.
/// Those passes, and the sites of the whole network, change its buffers.
NetworkSurvey survey_network(const Network& network, const DataLoader& loader,
                             kernels::KernelSet kernels, bool training, Augmentation augmentation);

}  // namespace yoke::trainer
