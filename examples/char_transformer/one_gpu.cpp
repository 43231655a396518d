// Usage: PROGRAM TEXT EPOCHS. Trains a byte-level language model on TEXT, and then generates text.

#include <iostream>

#include "model.hpp"

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "Usage: " << argv[0] << " TEXT EPOCHS\n";
    return 2;
  }
  const torch::Device device = torch::cuda::is_available() ? torch::kCUDA : torch::kCPU;
  const auto passages = read_passages(argv[1]);
  const std::int64_t samples = passages.size(0), batch = 32, epochs = std::stoi(argv[2]);

  Transformer model;
  model->to(device);
  torch::optim::AdamW optimizer(model->parameters(), 3e-3);

  for (std::int64_t epoch = 0; epoch < epochs; ++epoch) {
    auto loss = torch::zeros({});
    for (const auto& indices : torch::randperm(samples, torch::kLong).split(batch)) {
      optimizer.zero_grad();
      loss = model->loss(passages.index_select(0, indices).to(device, torch::kLong));
      loss.backward();
      torch::nn::utils::clip_grad_norm_(model->parameters(), 1.0);
      optimizer.step();
    }
    print_loss(epoch, loss);
  }
  std::cout << model->write(200) << std::endl;
}
