"""What the model families share: checkpoints, the weight cache, int8 layers and CTC."""
