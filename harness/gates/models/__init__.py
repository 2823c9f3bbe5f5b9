"""What the gate of transformers and `bystander model` share: its architectures, tiny or as checkpoints."""
