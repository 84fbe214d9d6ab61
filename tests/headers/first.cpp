#include "stable_names.hpp"

std::string describe_in_first_file(const graphdsl::TensorType& type) {
  return fmt::format("{:>8}", to_string(type));
}
