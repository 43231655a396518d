#pragma once

// This small transformer predicts the next byte of a text. It does not depend on yoke.

#include <torch/torch.h>

#include <fstream>
#include <iostream>
#include <iterator>
#include <string>

inline constexpr std::int64_t alphabet = 256, context = 32, width = 64, heads = 4, layers = 2;

/// Returns every window of `context` + 1 bytes in a file, one in each row.
inline torch::Tensor read_passages(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text(std::istreambuf_iterator<char>(file), {});
  if (std::ssize(text) <= context) {
    throw std::invalid_argument(path + " cannot be read, or is too short");
  }
  return torch::from_blob(text.data(), {std::ssize(text)}, torch::kByte)
      .clone()
      .unfold(0, context + 1, 1);
}

inline void print_loss(std::int64_t epoch, const torch::Tensor& loss) {
  std::cout << "epoch " << epoch + 1 << ": loss " << loss.item<float>() << std::endl;
}

struct BlockImpl : torch::nn::Module {
  torch::Tensor forward(torch::Tensor x) {
    const auto parts = qkv(norm1(x))
                           .view({x.size(0), -1, 3, heads, width / heads})
                           .permute({2, 0, 3, 1, 4})
                           .unbind();
    const auto attended = torch::scaled_dot_product_attention(parts[0], parts[1], parts[2], {}, 0,
                                                              /*is_causal=*/true);
    x = x + project(attended.transpose(1, 2).flatten(2));
    return x + torch::dropout(shrink(torch::gelu(widen(norm2(x)))), 0.1, is_training());
  }

  torch::nn::LayerNorm norm1 = register_module("norm1", torch::nn::LayerNorm(std::vector{width}));
  torch::nn::Linear qkv = register_module("qkv", torch::nn::Linear(width, 3 * width));
  torch::nn::Linear project = register_module("project", torch::nn::Linear(width, width));
  torch::nn::LayerNorm norm2 = register_module("norm2", torch::nn::LayerNorm(std::vector{width}));
  torch::nn::Linear widen = register_module("widen", torch::nn::Linear(width, 4 * width));
  torch::nn::Linear shrink = register_module("shrink", torch::nn::Linear(4 * width, width));
};
TORCH_MODULE(Block);

struct TransformerImpl : torch::nn::Module {
  TransformerImpl() {
    for (int i = 0; i < layers; ++i) blocks->push_back(Block());
  }

  /// Returns the logits of the next byte at each position. The input and output embeddings are
  /// tied.
  torch::Tensor forward(const torch::Tensor& bytes) {
    const auto x = torch::embedding(letters, bytes) + places.narrow(0, 0, bytes.size(1));
    return torch::linear(norm(blocks->forward(x)), letters);
  }

  torch::Tensor loss(const torch::Tensor& passages) {
    const auto logits = forward(passages.narrow(1, 0, context));
    return torch::cross_entropy_loss(logits.flatten(0, 1),
                                     passages.narrow(1, 1, context).flatten());
  }

  /// Generates `count` bytes by sampling.
  std::string write(int count) {
    const torch::NoGradGuard no_grad;
    eval();
    std::string text;
    for (auto bytes = torch::full({1, 1}, ' ', letters.options().dtype(torch::kLong));
         std::ssize(text) < count;) {
      const auto next = (2 * forward(bytes).select(1, -1)).softmax(1).multinomial(1);
      text += static_cast<char>(next.item<std::int64_t>());
      bytes = torch::cat({bytes, next}, 1).slice(1, -context);
    }
    return text;
  }

  torch::Tensor letters = register_parameter("letters", 0.02 * torch::randn({alphabet, width}));
  torch::Tensor places = register_parameter("places", 0.02 * torch::randn({context, width}));
  torch::nn::Sequential blocks = register_module("blocks", torch::nn::Sequential());
  torch::nn::LayerNorm norm = register_module("norm", torch::nn::LayerNorm(std::vector{width}));
};
TORCH_MODULE(Transformer);
