# What `./run lint` and `./run format` use.
name: sinew-lint
channels:
  - conda-forge
dependencies:
  # clang-tidy reads a precompiled header only from the compiler of its own version.
  - clang-tools=22.1.0
  - clangxx=22.1.0
  - ruff=0.16.9
  - mypy=2.3.0
  - shellcheck=0.11.0
