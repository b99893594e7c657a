"""What fine-tuning adds to evaluation: its batches, its optimiser, and the choice of a checkpoint."""
