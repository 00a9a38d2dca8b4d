# What `./run conformance` and `./run bench` compare the drone and PPO with. It is apart from
# peer.yml because Genesis needs a later MuJoCo than LIBERO does.
name: sinew-genesis
channels:
  - conda-forge
dependencies:
  - python=3.12
  - uv=0.12.21
  # What Genesis's camera draws with where there is no graphics card.
  - mesalib=26.2.3
  - libopengl=1.7.0
  - libegl=1.7.0
  - libgl=1.7.0
  - libglu=9.0.3
  # OpenCV's wheel loads it.
  - libglib=2.86.0
  - pip:
      - genesis-world==0.4.5
      - rsl-rl-lib==5.5.2
      - torch==2.11.0
      - mujoco==3.6.0
      - numpy==2.3.5
      - safetensors==0.7.0
