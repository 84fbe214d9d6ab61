#pragma once

#include <poplar/DeviceManager.hpp>

namespace poplar {

struct IPUModel {
  unsigned numIPUs = 1;
  unsigned tilesPerIPU = 1472;

  Device createDevice() const { return Device{Target{tilesPerIPU, numIPUs * tilesPerIPU}}; }
};

}  // namespace poplar
