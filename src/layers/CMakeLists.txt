sinew_library(layers
  SOURCES
    block.cpp block_set.cpp recomputation.cpp parameters.cpp precision.cpp
    dropout.cpp linear.cpp low_rank.cpp
    gemma.cpp llama.cpp transformer.cpp patches.cpp siglip.cpp vit.cpp
    resnet.cpp resnet_unit.cpp resnet_weights.cpp shared_batch_norm.cpp
  USES kernels batch formats storage)
