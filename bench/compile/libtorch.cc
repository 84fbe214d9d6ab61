// two_layers.cpp in libtorch. Only compile_cost.py compiles it.
#include <torch/torch.h>

int main() {
  const auto x = torch::ones({128, 784}, torch::requires_grad());
  const auto labels = torch::zeros({128}, torch::kInt64);
  const auto w = (torch::randn({784, 64}) * 0.05).requires_grad_();
  torch::nn::Linear head{64, 10};
  torch::optim::Adam adam{{w, head->weight, head->bias}, torch::optim::AdamOptions{1e-3}};

  const auto loss = torch::nn::functional::cross_entropy(head(relu(matmul(x, w))), labels);
  loss.backward();
  adam.step();
  return loss.item<float>() > 0 ? 0 : 1;
}
