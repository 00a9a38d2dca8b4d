// embed POLICY [FLAGS]: a control loop. Grey pictures and zeros stand in for a robot's sensors.
#include <sinew/sinew.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc < 2) throw sinew::Error("Usage: embed POLICY [FLAGS]");
  sinew::Policy policy(argv[1], std::vector<std::string>(argv + 2, argv + argc));
  sinew::Observation observation;
  observation.set_instruction("pick up the red cube");
  for (int step = 0; step < 10; ++step) {
    for (const sinew::Feature& camera : policy.cameras()) {
      const std::vector<std::uint8_t> rgb(camera.shape[0] * camera.shape[1] * 3, 128);
      observation.set_picture(camera.name, rgb.data(), camera.shape[0], camera.shape[1]);
    }
    for (const sinew::Feature& vector : policy.vectors()) {
      observation.set_values(vector.name, std::vector<float>(vector.shape[0]));
    }
    for (const float value : policy.next_action(observation)) std::cout << value << ' ';
    std::cout << '\n';
  }
} catch (const sinew::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
