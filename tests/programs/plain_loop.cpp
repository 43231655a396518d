// Usage: plain_loop START IMAGES END
//
// Trains mlp in one process, as a LibTorch tutorial would. The trainer must agree with the result.
// START holds the initial weights, and IMAGES holds the preprocessed inputs "x" and the labels "y".
// The weights after 20 training steps of 96 samples are written to END.

#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>

#include <fstream>
#include <iostream>

#include "yoke/scaling.hpp"
#include "yoke/torch/tensors.hpp"

namespace {

yoke::TensorFile load(const char* path) {
  std::ifstream file(path, std::ios::binary);
  return yoke::decode_safetensors(std::string(std::istreambuf_iterator<char>(file), {}));
}

void train(char** paths) {
  torch::nn::Module mlp;
  auto fc1 = mlp.register_module("fc1", torch::nn::Linear(784, 256));
  auto fc2 = mlp.register_module("fc2", torch::nn::Linear(256, 128));
  auto fc3 = mlp.register_module("fc3", torch::nn::Linear(128, 10));
  auto file = load(paths[0]);
  for (auto& parameter : mlp.named_parameters()) {
    parameter.value().detach().copy_(file.tensors.at(parameter.key()));
  }

  const auto data = load(paths[1]).tensors;
  const auto order = torch::tensor(yoke::shuffled(data.at("y").size(0), yoke::Random({0, 0, 0})));
  torch::optim::SGD sgd(mlp.parameters(), torch::optim::SGDOptions(0.02).momentum(0.9));
  for (std::int64_t step = 0; step < 20; ++step) {
    const auto samples = order.narrow(0, 96 * step, 96);
    sgd.zero_grad();
    const auto logits = fc3->forward(
        fc2->forward(fc1->forward(data.at("x").index_select(0, samples)).relu()).relu());
    torch::cross_entropy_loss(logits, data.at("y").index_select(0, samples)).backward();
    sgd.step();
  }
  for (const auto& parameter : mlp.named_parameters()) {
    file.tensors[parameter.key()] = parameter.value();
  }
  std::ofstream(paths[2], std::ios::binary) << yoke::encode_safetensors(file);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 4) return 2;
    train(argv + 1);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
