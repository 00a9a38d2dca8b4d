# `./run build --torch=DIR` installs the packages of environment.yml in build/vendor-env, but for
# libtorch and onednn, which that PyTorch brings. A package that is named here takes this pin.
name: sinew-vendor
channels:
  - conda-forge
dependencies: []
