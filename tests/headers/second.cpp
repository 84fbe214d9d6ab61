// Two files that include everything link together. This one uses the fmt that the program links.
#include <fmt/format.h>

#include "everything.hpp"

int main() {
  const std::string described = describe_in_first_file({graphdsl::DType::f32, {2}});
  return fmt::format("{}!", described) == "  f32[2]!" ? 0 : 1;
}
