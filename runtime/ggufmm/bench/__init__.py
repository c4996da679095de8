"""Timing matmuls, ours and the peers', by one method."""
