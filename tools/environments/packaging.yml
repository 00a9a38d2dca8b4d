# What `./run install` and `./run package` use.
name: sinew-packaging
channels:
  - conda-forge
dependencies:
  - patchelf=0.19.2
  - rattler-build=0.63.0
