// Usage: PROGRAM TEXT EPOCHS. Trains a byte-level language model on TEXT, and then generates text.

#include <yoke/torch/data_parallel.hpp>

#include <iostream>

#include "model.hpp"

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "Usage: " << argv[0] << " TEXT EPOCHS\n";
    return 2;
  }
  const auto world = yoke::join_world();
  const torch::Device device = yoke::prepare_device(*world);
  const auto passages = read_passages(argv[1]);
  const std::int64_t samples = passages.size(0), batch = 32, epochs = std::stoi(argv[2]);

  Transformer model;
  model->to(device);
  torch::optim::AdamW optimizer(model->parameters(), 3e-3);
  yoke::DataParallel parallel(*world, *model, optimizer, {samples, batch, epochs, "run"});

  for (const std::int64_t epoch : parallel.epochs()) {
    auto loss = torch::zeros({});
    for (const auto& indices : parallel.batches()) {
      optimizer.zero_grad();
      loss = model->loss(passages.index_select(0, indices).to(device, torch::kLong));
      loss = parallel.backward(loss);
      torch::nn::utils::clip_grad_norm_(model->parameters(), 1.0);
      parallel.step(optimizer);
    }
    if (world->rank() == 0) print_loss(epoch, loss);
  }
  if (world->rank() == 0) std::cout << model->write(200) << std::endl;
}
