// adasum_rank IN OUT: combines the tensors RANK.LAYER of a safetensors file by Adasum, on as many
// ranks as it has. Each rank writes its result to OUT.RANK.

#include <fstream>

#include "runtime/bootstrap/groups.hpp"
#include "runtime/torch/step/adasum.hpp"
#include "yoke/torch/tensors.hpp"

int main(int /*argc*/, char** argv) {
  return yoke::run({yoke::Device::cpu}, [&](yoke::World& world) {
    const auto rank = std::to_string(world.rank());
    const auto own = yoke::with_prefix(yoke::load_safetensors(world, argv[1]).tensors, rank + '.');
    std::vector<at::Tensor> layers;
    for (const auto& [name, layer] : own) layers.push_back(layer);
    const yoke::step::FlatTensors updates(layers, at::kFloat);
    updates.copy_from(layers);
    yoke::step::Adasum(yoke::bootstrap::device_group(world), updates).reduce();
    updates.copy_to(layers);
    std::ofstream(argv[2] + ('.' + rank), std::ios::binary) << yoke::encode_safetensors({own, {}});
    return 0;
  });
}
