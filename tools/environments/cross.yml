# What tools/conformance/test_other_hardware.py needs to compile for Arm and to run the result.
name: sinew-cross
channels:
  - conda-forge
dependencies:
  - sysroot_linux-aarch64=2.39
  - libstdcxx-devel_linux-aarch64=16.2.0
  - libgcc-devel_linux-aarch64=16.2.0
  - qemu-execve-aarch64=10.2.2
