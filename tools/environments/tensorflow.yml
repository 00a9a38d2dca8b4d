# What `./run conformance` and `./run bench` compare the reading of RLDS with. It is apart from
# peer.yml so that only the comparisons which need TensorFlow install it.
name: sinew-tensorflow
channels:
  - conda-forge
dependencies:
  - python=3.12
  - uv=0.12.21
  - pip:
      - tensorflow-cpu==2.21.0
      - tensorflow-datasets==4.9.10
      # TensorFlow fails to import beside NumPy 2.6.
      - numpy==2.3.5
      - protobuf==7.37.1
      - importlib-resources==6.5.2
      - pillow==12.0.0
      - safetensors==0.7.0
