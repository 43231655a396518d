#pragma once

// Decides which fused kernels the ranks take. For each kernel in turn:
//
//     is it faster?  The run's stored choice says so, or the cache of timings, or else the first
//                    rank of each machine times it at all of the network's shapes.
//     is it right?   Every rank compares it with the library's layers, at every start.
//
// It is taken only if all ranks say yes to both.

#include <map>

#include "trainer/kernels/trial.hpp"
#include "trainer/tasks/network_survey.hpp"
#include "trainer/tasks/timings.hpp"

namespace yoke::trainer {

class KernelChooser {
 public:
  struct Request {
    KernelMode mode = KernelMode::automatic;
    KernelChoice stored{};
    bool training = false, use_graph = false, sync_bn = false;
    Augmentation augment{};
  };

  KernelChooser(World& world, Console& console, const Network& network, const DataLoader& loader,
                Request request);

  /// Collective: chooses for passes over so many samples, and leaves the network as it was. Under
  /// --kernels fused, it stops the job if a kernel is wrong or cannot be loaded.
  void choose(Precision precision, std::int64_t samples);

  /// The reference stays valid. It holds no kernel until choose() is called.
  [[nodiscard]] const kernels::KernelSet& kernels() const { return kernels_; }
  [[nodiscard]] const KernelChoice& choice() const { return choice_; }

  Timings& timings() { return timings_; }
  /// Returns text that tells this network's passes from another's.
  [[nodiscard]] std::string describe_work() const;

 private:
  using Places = std::vector<NetworkSurvey::Place>;

  bool load_backend();
  bool proves_itself(kernels::Kernel kernel, const Places& places);
  [[nodiscard]] std::optional<bool> known_to_be_faster(std::string_view name,
                                                       const std::string& key);
  bool passes_everywhere(std::string_view name, const std::string& fault);
  void refuse(const std::string& problem);

  World& world_;
  Console& console_;
  const Network& network_;
  const DataLoader& loader_;
  Request request_;
  Timings timings_;
  std::int64_t samples_ = 0;
  kernels::KernelSet kernels_;
  KernelChoice choice_;
  std::map<c10::ScalarType, std::shared_ptr<kernels::Backend>> backends_;
  std::set<std::string_view> wrong_;
};

}  // namespace yoke::trainer
