"""From a traced program to a CUDA kernel, and from that to a launch. Nothing here knows any method."""
