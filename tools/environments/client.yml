# What the default suite runs examples/robot_client.py with.
name: sinew-client
channels:
  - conda-forge
dependencies:
  - python=3.12
  - uv=0.12.21
  - pip:
      - openpi-client==0.1.2
      - numpy==1.26.4
      - dm-tree==0.1.10
      - msgpack==1.2.4
      - pillow==12.3.0
      - websockets==17.4
      - typing-extensions==4.16.0
