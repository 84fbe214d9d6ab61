#pragma once

#include <poplar/Graph.hpp>

namespace poplar {

enum class TargetType { IPU };

class Device {
 public:
  Device() = default;
  explicit Device(const Target& target) : target_{target} {}
  Device(Device&&) = default;
  Device& operator=(Device&&) = default;

  const Target& getTarget() const { return target_; }
  bool attach() const { return target_.tiles > 0; }

 private:
  Target target_;
};

/// It never finds hardware.
struct DeviceManager {
  static DeviceManager createDeviceManager() { return {}; }
  std::vector<Device> getDevices(TargetType, unsigned) const { return {}; }
};

}  // namespace poplar
