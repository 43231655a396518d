// Prints the type in which a matrix product comes out at each point of some nested Autocast scopes.

#include <ATen/ops/mm.h>
#include <ATen/ops/ones.h>

#include <iostream>

#include "yoke/torch/device.hpp"

// NOLINTNEXTLINE(bugprone-exception-escape)
int main() {
  // Autocast caches the casts of such a parameter.
  const auto weight = at::ones({2, 2}).requires_grad_();
  const auto show = [&] { std::cout << at::mm(weight, weight).scalar_type() << '\n'; };
  {
    const yoke::Autocast outer(at::kCPU, at::kBFloat16);
    show();
    for (const auto type : {at::kHalf, at::kFloat}) {
      {
        const yoke::Autocast inner(at::kCPU, type);
        show();
      }
      show();
    }
  }
  show();
}
