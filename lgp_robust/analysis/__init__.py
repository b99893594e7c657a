"""What can be learned from stored results alone: intervals, and the gate's verdict. Nothing here imports torch."""
