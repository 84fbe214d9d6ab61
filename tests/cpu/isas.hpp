#pragma once

#include <graphdsl/backends/cpu/isa.hpp>
#include <vector>

/// Every instruction set that this processor has.
inline std::vector<graphdsl::cpu::Isa> available_isas() {
  std::vector<graphdsl::cpu::Isa> isas;
  for (int i = 0; i <= static_cast<int>(graphdsl::cpu::best_isa()); ++i)
    isas.push_back(static_cast<graphdsl::cpu::Isa>(i));
  return isas;
}
